"""A judge behind an OpenAI-compatible endpoint. Nobody reads its replies' notices, so they go to the log."""

from typing import Any

import httpx
import structlog

from tiltyard_clients.openai_chat import request_chat_completion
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
        reply = await request_chat_completion(self._http, self._url, self._key, request, self._refused_parameters)
        for notice in set(reply.notices) - self._logged:
            log.warning(notice, judge=request["model"])
        self._logged.update(reply.notices)
        return reply.model_output
