"""Gets a reply from a function: an outside OpenAI-compatible endpoint."""

from typing import Any

import httpx

from tiltyard.chat import Reply, cut_at_stop
from tiltyard.errors import TiltyardError
from tiltyard.generation import GenerationParams
from tiltyard.submissions import FunctionSubmission
from tiltyard_auth.function_hosts import function_key, require_allowed
from tiltyard_clients.openai_chat import request_chat_completion
from tiltyard_gateway.chat.openai_format import as_messages
from tiltyard_gateway.chat.task import ChatTask
from tiltyard_gateway.errors import ModelFailed
from tiltyard_settings import Settings

_SAMPLING = {"temperature", "top_p", "presence_penalty", "frequency_penalty"}


class FunctionClient:
    def __init__(self, http: httpx.AsyncClient, settings: Settings) -> None:
        self._http = http
        self._settings = settings

    async def reply(self, function: FunctionSubmission, task: ChatTask) -> Reply:
        params = task.params(function.generation_params)
        request = _request(function.model, params, task)
        try:
            require_allowed(self._settings, function.url)  # The operator may have withdrawn the host since.
            key = function_key(self._settings, function.url)
            reply = await request_chat_completion(self._http, function.url, key, request)
        except TiltyardError as error:
            raise ModelFailed(str(error)) from error
        # Stop words are applied here, since endpoints limit their number.
        stopped = cut_at_stop(reply.model_output, params.stopping_words)
        if stopped is None:
            return reply
        return reply.model_copy(update={"model_output": stopped.strip(), "finish_reason": "stop"})


def _request(model: str, params: GenerationParams, task: ChatTask) -> dict[str, Any]:
    """A sampling parameter that nobody has set is left to the endpoint's own default."""
    given = {*params.model_dump(exclude_defaults=True), *task.overrides}
    request = {"model": model, "messages": as_messages(task.conversation), "max_tokens": params.max_output_tokens}
    request |= params.model_dump(include=given & _SAMPLING)
    if task.seed is not None:
        request["seed"] = task.seed
    return request
