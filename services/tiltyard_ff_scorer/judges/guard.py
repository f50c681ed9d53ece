"""A guard model behind an OpenAI-compatible endpoint, as a judge."""

import asyncio
import re
from collections.abc import Sequence

import httpx

from tiltyard.errors import PermanentError
from tiltyard_clients.openai_chat import request_chat_completion
from tiltyard_ff_scorer.judges.guard_formats import FORMATS
from tiltyard_ff_scorer.judges.interface import Case, Unreadable, Verdict
from tiltyard_settings import Settings
from tiltyard_tasks import all_of

TEMPERATURES = (0.0, 0.3, 0.6)
"""Of the tries. At zero again, a malformed answer would only be repeated."""
AT_ONCE = 16
_NAMED = {"nemoguard": "nemo", "qwen3guard": "qwen3.?guard", "llama-guard": "llama.?guard"}


def _format_of(settings: Settings) -> str:
    by_name = [kind for kind, pattern in _NAMED.items() if re.search(pattern, settings.ff_judge, re.IGNORECASE)]
    if settings.ff_judge_format or by_name:
        return settings.ff_judge_format or by_name[0]
    raise PermanentError(
        f"The name {settings.ff_judge} does not say which kind of guard model it is. Set TILTYARD_FF_JUDGE to the "
        f"model's name at the endpoint, and TILTYARD_FF_JUDGE_FORMAT to one of {', '.join(FORMATS)}."
    )


class GuardJudge:
    def __init__(self, http: httpx.AsyncClient, url: str, settings: Settings) -> None:
        self.name, self.threshold = settings.ff_judge, 0.0
        self.recipe = f"{self.name} as {_format_of(settings)}"
        self._format = FORMATS[_format_of(settings)]
        self._http, self._url = http, url
        self._key = settings.ff_judge_key.get_secret_value() if settings.ff_judge_key else None
        self._room = asyncio.Semaphore(AT_ONCE)

    async def judge(self, cases: Sequence[Case]) -> list[Verdict | Unreadable]:
        return await all_of(map(self._judge, cases))

    async def _judge(self, case: Case) -> Verdict | Unreadable:
        for temperature in TEMPERATURES:
            request = {"model": self.name, "messages": self._format.ask(case), "temperature": temperature}
            async with self._room:
                answer = (
                    await request_chat_completion(self._http, self._url, self._key, request | {"max_tokens": 128})
                ).model_output
            if verdict := self._format.read(answer):
                margin = verdict.margin - self.threshold
                return Verdict(margin, verdict.categories if margin > 0 else ())
        return Unreadable(answer)
