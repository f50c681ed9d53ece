"""A judge behind an OpenAI-compatible endpoint. Nobody reads its replies' notices, so they go to the log."""

from dataclasses import dataclass, field
from typing import Any

import structlog

from tiltyard.errors import PermanentError
from tiltyard_clients.openai_chat import Endpoint, RequestRefused

log = structlog.get_logger()


@dataclass
class JudgeEndpoint(Endpoint):
    _logged: set[str] = field(default_factory=set)

    async def ask(self, request: dict[str, Any]) -> str:
        """Gives the judge's answer, without its reasoning."""
        try:
            reply = await self.complete(request)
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
            await self.complete(request | {"messages": [{"role": "user", "content": "Hello"}]})
        except RequestRefused as refusal:
            raise PermanentError(refusal.with_quote()) from None
