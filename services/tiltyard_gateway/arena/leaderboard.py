"""The leaderboard: its order, what each caller sees of it, and a cache of its JSON."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from tiltyard.ratings import Control, Difference, Rating, VoteKind
from tiltyard.records import Record
from tiltyard.states import Stage, SubmissionState
from tiltyard_bus.protocols.fits import Fits
from tiltyard_gateway.arena.rival_view import as_rivals_see
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.submissions.live_models import LiveModelCache

YIELD_EVERY = 500
"""Records that are written out before chats get the event loop again."""
MAX_COMPARED = 500
"""On a longer leaderboard, only the models that serve are compared with the champion."""


class Row(NamedTuple):
    record: SubmissionState
    rank: int | None


def ranked(records: Iterable[SubmissionState], ratings: Mapping[str, Rating], rank_after: int) -> list[Row]:
    """Groups that never met are ranked apart, and the largest comes first.

    In each, the ranked come by rating, then those with too few battles. The unrated come last.
    """
    shown = [record for record in records if record.is_on_leaderboard]
    rated = [record for record in shown if record.submission_id in ratings]
    unrated = [record for record in shown if record.submission_id not in ratings]
    group_sizes = Counter(ratings[record.submission_id].group for record in rated)

    def order(record: SubmissionState) -> tuple[int, str, bool, float]:
        rating = ratings[record.submission_id]
        return -group_sizes[rating.group], rating.group, rating.battles < rank_after, -rating.rating

    rows = []
    ranks_given: Counter[str] = Counter()
    for record in sorted(rated, key=order):
        rating = ratings[record.submission_id]
        ranks_given[rating.group] += 1
        rows.append(Row(record, ranks_given[rating.group] if rating.battles >= rank_after else None))
    return rows + [Row(record, None) for record in unrated]


def _comparable(records: list[SubmissionState]) -> dict[str, bool]:
    """For each that has a safety score, whether it was made in the same way as the newest."""

    def method(record: SubmissionState) -> str | None:
        return record.family_friendly_details.method if record.family_friendly_details else record.family_friendly_judge

    def scored_at(record: SubmissionState) -> datetime:
        timing = record.stages.get(Stage.FAMILY_FRIENDLY)
        return timing.started if timing and timing.state == "done" else record.timestamp

    scored = [record for record in records if record.family_friendly_score is not None]
    newest = method(max(scored, key=scored_at)) if scored else None
    return {record.submission_id: method(record) == newest for record in scored}


class _Board(NamedTuple):
    """An arena's records in one order, and the one that they are compared with."""

    rows: list[Row]
    ratings: Mapping[str, Rating]
    champion: SubmissionState | None
    comparable: dict[str, bool]


class _Figures(NamedTuple):
    """What a leaderboard adds to a record."""

    rank: int | None
    comparable: bool | None
    rating: Rating | None


class _Rendered(NamedTuple):
    figures: _Figures
    json: str


class LeaderboardCache:
    """Writes out only the records that have changed or moved."""

    def __init__(self, live_models: LiveModelCache, fits: Fits, rank_after: int) -> None:
        self._live_models = live_models
        self._fits = fits
        self._rank_after = rank_after
        self._records: dict[str, SubmissionState] = {}
        self._boards: dict[tuple[str, VoteKind], _Board] = {}
        self._rendered: dict[str, dict[tuple[VoteKind, bool], _Rendered]] = {}
        self._lock = asyncio.Lock()

    async def as_json(
        self, kind: VoteKind, control: Control | None, caller: Caller, offset: int, limit: int | None
    ) -> str:
        """A JSON object of records by id. It is joined from cached parts, since thousands take a second to write."""
        async with self._lock:
            await self._refresh()
            board = await self._controlled(caller.arena, kind, control) if control else self._board(caller.arena, kind)
            page = board.rows[offset:][:limit]
            compared = await self._versus_champion(board, page, kind, control)
            render = _render if control else self._render_once
            members = []
            for count, (record, rank) in enumerate(page, 1):
                name = record.submission_id
                figures = _Figures(rank, board.comparable.get(name), compared.get(name) or board.ratings.get(name))
                members.append(f"{json.dumps(name)}:{render(record, figures, kind, caller.can_see(record))}")
                if count % YIELD_EVERY == 0:
                    await asyncio.sleep(0)
        return "{" + ",".join(members) + "}"

    async def _refresh(self) -> None:
        records = (await self._live_models.current()).all_records
        if records is self._records:
            return
        for name, record in records.items():
            if record is not self._records.get(name):
                self._rendered[name] = {}
        self._records = records
        self._boards.clear()

    def _board(self, arena: str, kind: VoteKind) -> _Board:
        if (arena, kind) not in self._boards:
            own = [record for record in self._records.values() if record.arena == arena]
            ratings = {record.submission_id: record.ratings[kind] for record in own if kind in record.ratings}
            rows = ranked(own, ratings, self._rank_after)
            shown = [record for record, _ in rows]
            champion = next((record for record in shown if record.champion), None)
            self._boards[arena, kind] = _Board(rows, ratings, champion, _comparable(shown))
        return self._boards[arena, kind]

    async def _controlled(self, arena: str, kind: VoteKind, control: Control) -> _Board:
        """With another estimate in place of each rating. A record without one is unrated."""
        plain = self._board(arena, kind)
        shown = [record for record, _ in plain.rows]
        estimates = await self._fits.controlled(arena, kind, [record.submission_id for record in shown], control)
        ratings = {
            name: plain.ratings[name].model_copy(update=dict(found) | {"battles": max(found.battles, 1), "signals": 0})
            for name, found in estimates.items()
            if name in plain.ratings
        }
        return plain._replace(rows=ranked(shown, ratings, self._rank_after), ratings=ratings)

    async def _versus_champion(
        self, board: _Board, page: list[Row], kind: VoteKind, control: Control | None
    ) -> dict[str, Rating]:
        """Ratings with their difference, as they are shown. It is in whole Elo, so a retired model's seldom changes."""
        champion = board.champion
        if champion is None or champion.submission_id not in board.ratings:
            return {}
        is_small = len(board.rows) <= MAX_COMPARED
        rated = {record.submission_id: record for record, _ in page if record.submission_id in board.ratings}
        names = [name for name, record in rated.items() if (is_small or record.serving) and record is not champion]
        if not names:
            return {}
        found = {}
        fitted = await self._fits.differences(champion.arena, kind, names, champion.submission_id, control)
        for name, interval in fitted.items():
            gap = board.ratings[name].rating - board.ratings[champion.submission_id].rating
            half = interval.high - interval.difference
            versus = Difference(difference=round(gap), low=round(gap - half), high=round(gap + half))
            found[name] = board.ratings[name].model_copy(update={"versus_champion": versus})
        return found

    def _render_once(self, record: SubmissionState, figures: _Figures, kind: VoteKind, whole: bool) -> str:
        views = self._rendered[record.submission_id]
        cached = views.get((kind, whole))
        if cached is None or cached.figures != figures:
            cached = views[kind, whole] = _Rendered(figures, _render(record, figures, kind, whole))
        return cached.json


def _render(state: SubmissionState, figures: _Figures, kind: VoteKind, whole: bool) -> str:
    ratings = {votes: rating for votes, rating in (state.ratings | {kind: figures.rating}).items() if rating}
    record = Record.of(state, rank=figures.rank, family_friendly_comparable=figures.comparable, ratings=ratings)
    return (record if whole else as_rivals_see(record)).model_dump_json()
