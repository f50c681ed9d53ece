"""OpenAI's chat completions, translated to and from Tiltyard's terms."""

import hashlib
import json
import time
import uuid
from typing import Any

from pydantic import Field, model_validator

from tiltyard.chat import ChatRequest, Conversation, Reply
from tiltyard.generation import GenerationParams
from tiltyard.openai_names import IGNORED, ONLY, RENAMED
from tiltyard.validation import Input, validate

COMPLETION_PREFIX = "chatcmpl-"
LONGEST_VOTER = 200


def _voter_in(request: dict[str, Any]) -> str | None:
    """No value is refused, since other models ignore these fields. One that is no plain name becomes its digest."""
    named = [str(request[field]) for field in ("safety_identifier", "user") if request.get(field) not in (None, "")]
    if not named:
        return None
    name = named[0]
    if len(name) <= LONGEST_VOTER and name.isprintable():
        return name
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()


class StreamOptions(Input):
    include_usage: bool = False
    include_obfuscation: bool = False


class CompletionRequest(Input):
    """Beside OpenAI's sampling parameters, any of Tiltyard's generation parameters may be given by its name."""

    model: str = Field(description="A submission id, `champion` or `arena`")
    messages: list[dict[str, Any]] = Field(fail_fast=True)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    seed: int | None = None
    user: str | None = Field(default=None, description="For `arena`, the voter. `safety_identifier` goes before it")
    generation_params: dict[str, Any] = Field(default={}, exclude=True)

    @classmethod
    def _known_names(cls) -> list[str]:
        return [*cls.model_fields, *RENAMED, *GenerationParams.model_fields]

    @model_validator(mode="before")
    @classmethod
    def _gather_parameters(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        fields = {name: part for name, part in value.items() if part is not None and name not in IGNORED}
        for name, allowed in ONLY.items():
            if fields.pop(name, allowed[0]) not in allowed:
                raise ValueError(f"{name}: Tiltyard takes only {json.dumps(allowed[0])}. Leave it out")
        if isinstance(fields.get("stop"), str):
            fields["stop"] = [fields["stop"]]
        params = {}
        for name in (*RENAMED, *GenerationParams.model_fields):
            if name in fields:
                params[RENAMED.get(name, name)] = fields.pop(name)
        return {"generation_params": params, "user": _voter_in(value)} | fields

    def as_chat(self) -> ChatRequest:
        return validate(
            ChatRequest, {"messages": self.messages, "generation_params": self.generation_params, "seed": self.seed}
        )


class CompletionWriter:
    """Writes one completion, whole or as server-sent events."""

    def __init__(self) -> None:
        self.bare_id = uuid.uuid4().hex
        self._identity = {"id": COMPLETION_PREFIX + self.bare_id, "created": int(time.time())}
        self._role_sent = False

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.model_output, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reply.finish_reason or "stop"}
        return {
            **self._identity,
            "object": "chat.completion",
            "model": reply.submission_id,
            "choices": [choice],
            "usage": _usage(reply),
        }

    def text_chunk(self, model: str | None, text: str) -> str:
        delta = {"content": text} if self._role_sent else {"role": "assistant", "content": text}
        self._role_sent = True
        return self._chunk(model, [{"index": 0, "delta": delta, "finish_reason": None}])

    def last_chunks(self, reply: Reply, *, with_usage: bool) -> str:
        model = reply.submission_id
        chunks = [] if self._role_sent else [self.text_chunk(model, "")]
        chunks.append(self._chunk(model, [{"index": 0, "delta": {}, "finish_reason": reply.finish_reason or "stop"}]))
        if with_usage:
            chunks.append(self._chunk(model, [], usage=_usage(reply)))
        return "".join(chunks) + "data: [DONE]\n\n"

    def _chunk(self, model: str | None, choices: list[Any], **more: Any) -> str:
        chunk = {**self._identity, "object": "chat.completion.chunk", "model": model, "choices": choices, **more}
        return server_sent_event(chunk)


def server_sent_event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"


def as_messages(conversation: Conversation) -> list[dict[str, str]]:
    system = [{"role": "system", "content": conversation.persona}] if conversation.persona else []
    return system + conversation.turns()


def _usage(reply: Reply) -> dict[str, int] | None:
    usage = reply.usage
    return usage.model_dump() | {"total_tokens": usage.prompt_tokens + usage.completion_tokens} if usage else None


def error_body(status: int, detail: str) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    codes = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
    kind = kinds.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"detail": detail, "error": {"message": detail, "type": kind, "param": None, "code": codes.get(status)}}
