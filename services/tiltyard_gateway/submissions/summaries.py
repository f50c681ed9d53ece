"""Each submission in one line, for lists."""

import asyncio

from tiltyard.records import Summary
from tiltyard.states import SubmissionState
from tiltyard_arena.siblings import differences
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.submissions.live_models import LiveModelCache


class SummaryCache:
    def __init__(self, live_models: LiveModelCache) -> None:
        self._live_models = live_models
        self._summarized: dict[str, SubmissionState] = {}
        self._summaries: list[tuple[SubmissionState, Summary]] = []
        self._lock = asyncio.Lock()

    async def visible_to(self, caller: Caller) -> list[Summary]:
        async with self._lock:
            records = (await self._live_models.current()).all_records
            if records is not self._summarized:
                self._summaries = await asyncio.to_thread(_summarize, list(records.values()))
                self._summarized = records
        return [summary for record, summary in self._summaries if caller.asks_for(record)]


def _summarize(records: list[SubmissionState]) -> list[tuple[SubmissionState, Summary]]:
    apart = differences(records)
    summaries = []
    for record in records:
        fields = record.model_dump(include=set(Summary.model_fields))
        fields |= {"model_name": record.submission.model_name, "differences": apart[record.submission_id]}
        summaries.append((record, Summary(**fields)))
    return summaries
