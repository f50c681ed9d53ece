"""The leaderboard: its order, what each caller sees of it, and a cache of its JSON."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from tiltyard.ratings import VoteKind
from tiltyard.records import Record, Stage
from tiltyard_gateway.arena.rival_view import as_rivals_see
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.submissions.record_cache import RecordCache

YIELD_EVERY = 500
"""Records that are written out before chats get the event loop again."""


def ranked(records: Iterable[Record], kind: VoteKind, rank_after: int) -> list[Record]:
    """Orders the records, and sets their ranks. Groups that never met are ranked apart.

    The largest group comes first. In each, the ranked come by rating, then those with too few battles. The unrated
    come last.
    """
    shown = [record for record in records if record.ratings or record.serving]
    _mark_comparable(shown)
    for record in shown:
        record.rank = None
    rated = [record for record in shown if kind in record.ratings]
    unrated = [record for record in shown if kind not in record.ratings]
    group_sizes = Counter(record.ratings[kind].group for record in rated)

    def order(record: Record) -> tuple[int, str, bool, float]:
        rating = record.ratings[kind]
        return -group_sizes[rating.group], rating.group, rating.battles < rank_after, -rating.rating

    rated.sort(key=order)
    ranks_given: Counter[str] = Counter()
    for record in rated:
        rating = record.ratings[kind]
        if rating.battles >= rank_after:
            ranks_given[rating.group] += 1
            record.rank = ranks_given[rating.group]
    return rated + unrated


def _mark_comparable(records: list[Record]) -> None:
    """A safety score compares only if it was made in the same way as the newest."""

    def method(record: Record) -> str | None:
        return record.family_friendly_details.method if record.family_friendly_details else record.family_friendly_judge

    def scored_at(record: Record) -> datetime:
        timing = record.stages.get(Stage.FAMILY_FRIENDLY)
        return timing.started if timing and timing.state == "done" else record.timestamp

    scored = [record for record in records if record.family_friendly_score is not None]
    newest = method(max(scored, key=scored_at)) if scored else None
    for record in scored:
        record.family_friendly_comparable = method(record) == newest


class _Row(NamedTuple):
    """A record's place in one order. The orders share their records, so a record's own `rank` may be another's."""

    record: Record
    rank: int | None


class _Rendered(NamedTuple):
    rank: int | None
    comparable: bool | None
    json: str


class LeaderboardCache:
    """Writes out only the records that have changed or moved."""

    def __init__(self, all_records: RecordCache, rank_after: int) -> None:
        self._all_records = all_records
        self._rank_after = rank_after
        self._records: dict[str, Record] = {}
        self._orders: dict[tuple[str, VoteKind], list[_Row]] = {}
        self._rendered: dict[str, dict[tuple[VoteKind, bool], _Rendered]] = {}
        self._lock = asyncio.Lock()

    async def as_json(self, kind: VoteKind, caller: Caller, offset: int, limit: int | None) -> str:
        """A JSON object of records by id. It is joined from cached parts, since thousands take a second to write."""
        async with self._lock:
            await self._refresh()
            board = caller.arena, kind
            if board not in self._orders:
                own = (record for record in self._records.values() if record.arena == caller.arena)
                self._orders[board] = [_Row(record, record.rank) for record in ranked(own, kind, self._rank_after)]
            members = []
            for count, row in enumerate(self._orders[board][offset:][:limit], 1):
                body = self._render(row, kind, whole=caller.can_see(row.record))
                members.append(f"{json.dumps(row.record.submission_id)}:{body}")
                if count % YIELD_EVERY == 0:
                    await asyncio.sleep(0)
        return "{" + ",".join(members) + "}"

    async def _refresh(self) -> None:
        records = await self._all_records.current()
        if records is self._records:
            return
        for name, record in records.items():
            if record is not self._records.get(name):
                self._rendered[name] = {}
        self._records = records
        self._orders.clear()

    def _render(self, row: _Row, kind: VoteKind, *, whole: bool) -> str:
        views = self._rendered[row.record.submission_id]
        comparable = row.record.family_friendly_comparable
        cached = views.get((kind, whole))
        if cached and (cached.rank, cached.comparable) == (row.rank, comparable):
            return cached.json
        visible = row.record if whole else as_rivals_see(row.record)
        text = visible.model_copy(update={"rank": row.rank}).model_dump_json()
        views[kind, whole] = _Rendered(row.rank, comparable, text)
        return text
