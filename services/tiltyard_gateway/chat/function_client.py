"""Gets a reply from a function: an outside OpenAI-compatible endpoint."""

import math
from typing import Any

import httpx

from tiltyard.chat import Reply, cut_at_stop
from tiltyard.errors import TiltyardError
from tiltyard.generation import GenerationParams
from tiltyard.retrying import requested_wait
from tiltyard.submissions import FunctionSubmission
from tiltyard.system_prompts import with_system_prompt
from tiltyard_auth.function_hosts import function_key, require_allowed
from tiltyard_clients.openai_chat import request_chat_completion
from tiltyard_gateway.chat.health.hang_detector import HangDetector
from tiltyard_gateway.chat.openai_format import as_messages
from tiltyard_gateway.chat.task import ChatTask
from tiltyard_gateway.errors import FunctionDeclined, FunctionRateLimited, ModelFailed
from tiltyard_protocols.liveness import Probe
from tiltyard_settings import Settings

_SAMPLING = {"temperature", "top_p", "presence_penalty", "frequency_penalty"}
_DECLINING_STATUSES = {
    400: "it refuses this request. If it refuses all, check the URL, the model's name and the key",
    413: "the request is too large for it",
    422: "it refuses this request",
}
RATE_LIMIT_WAIT = 5
"""Where a 429 names no time."""


class _Declined(Exception):
    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        self.retry_after = math.ceil(requested_wait(response.headers)) or RATE_LIMIT_WAIT


async def _raise_if_declined(response: httpx.Response) -> None:
    """A response hook, which keeps the status: the client that we share with the judges reports only a message."""
    if response.status_code in (*_DECLINING_STATUSES, httpx.codes.TOO_MANY_REQUESTS):
        raise _Declined(response)


class FunctionClient:
    def __init__(self, http: httpx.AsyncClient, settings: Settings) -> None:
        """`http` must not be shared, since it is given a hook."""
        http.event_hooks["response"].append(_raise_if_declined)
        self._http = http
        self._hang_detector = HangDetector(http, settings.liveness_timeout)
        self._settings = settings

    async def reply(self, submission_id: str, function: FunctionSubmission, task: ChatTask) -> Reply:
        params = task.params(function.generation_params)
        try:
            require_allowed(self._settings, function.url)  # The operator may have withdrawn the host since.
            key = function_key(self._settings, function.url)
        except TiltyardError as error:
            raise FunctionDeclined(str(error)) from error
        asking = self._ask(function.url, key, _request(function, params, task))
        if task.counts_for_health:
            # OPTIONS needs no key and starts no work.
            probe = Probe("OPTIONS", f"{function.url.rstrip('/')}/chat/completions")
            reply = await self._hang_detector.guard(submission_id, probe, asking)
        else:
            reply = await asking  # Nobody restarts a function, so a worker waits out its own timeout and reports that.
        # Stop words are applied here, since endpoints limit their number.
        stopped = cut_at_stop(reply.model_output, params.stopping_words)
        if stopped is None:
            return reply
        return reply.model_copy(update={"model_output": stopped.strip(), "finish_reason": "stop"})

    async def _ask(self, url: str, key: str | None, request: dict[str, Any]) -> Reply:
        try:
            return await request_chat_completion(self._http, url, key, request)
        except _Declined as declined:
            if declined.status == httpx.codes.TOO_MANY_REQUESTS:
                raise FunctionRateLimited(url, declined.retry_after) from None
            meaning = _DECLINING_STATUSES[declined.status]
            raise FunctionDeclined(f"{url} answered {declined.status}: {meaning}") from None
        except TiltyardError as error:
            raise ModelFailed(str(error)) from error


def _request(function: FunctionSubmission, params: GenerationParams, task: ChatTask) -> dict[str, Any]:
    """A sampling parameter that nobody has set is left to the endpoint's own default."""
    given = {*params.model_dump(exclude_defaults=True), *task.overrides}
    messages = as_messages(with_system_prompt(task.conversation, function.system_prompt))
    request = {"model": function.model, "messages": messages, "max_tokens": params.max_output_tokens}
    request |= params.model_dump(include=given & _SAMPLING)
    if task.seed is not None:
        request["seed"] = task.seed
    return request
