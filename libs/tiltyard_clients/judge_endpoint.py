"""A judge behind an OpenAI-compatible endpoint. Nobody reads its replies' notices, so they go to the log."""

from typing import Any

import httpx
import structlog

from tiltyard.chat import Reply
from tiltyard.errors import PermanentError
from tiltyard_clients.openai_chat import RequestRefused, request_chat_completion
from tiltyard_clients.refused_parameters import RefusedParameters

log = structlog.get_logger()


class JudgeEndpoint:
    def __init__(self, http: httpx.AsyncClient, url: str, key: str | None) -> None:
        self._http = http
        self._url = url
        self._key = key
        self._refused_parameters = RefusedParameters()
        self._logged: set[str] = set()

    async def ask(self, request: dict[str, Any]) -> str:
        """Gives the judge's answer, without its reasoning."""
        try:
            reply = await self._send(request)
        except RequestRefused:
            await self._quote_refusal_of_a_greeting(request)
            raise
        for notice in set(reply.notices) - self._logged:
            log.warning(notice, judge=request["model"])
        self._logged.update(reply.notices)
        return reply.model_output

    async def _quote_refusal_of_a_greeting(self, request: dict[str, Any]) -> None:
        """A refusal may repeat the chat, which must reach no event. One of a greeting is safe to quote."""
        try:
            await self._send(request | {"messages": [{"role": "user", "content": "Hello"}]})
        except RequestRefused as refusal:
            raise PermanentError(refusal.with_quote()) from None

    async def _send(self, request: dict[str, Any]) -> Reply:
        return await request_chat_completion(self._http, self._url, self._key, request, self._refused_parameters)
