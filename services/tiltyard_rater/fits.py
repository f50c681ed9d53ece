"""Fits an arena's ratings on demand, for what no event announces: differences, and control for length."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import select

from tiltyard.ratings import Control, Difference, VoteKind
from tiltyard_arena.bradley_terry import Fit
from tiltyard_arena.length_control import CellCount, LengthCell, fit_with_length
from tiltyard_arena.pair_counts import Outcome, OutcomeCount, Pair, PairCount, weighted_counts
from tiltyard_bus.protocols.fits import Controlled, FitQuery
from tiltyard_db import Database
from tiltyard_db.tables import pair_counts, rater_cursor, vote_cells
from tiltyard_db.vote_counts import Cell, in_arena, load_cells, load_pairs

QUICK_SECONDS = 0.1
REST = 20
"""A fit that is not quick is kept for this many times as long as it took, so that the votes keep the processor."""

_REVERSED: dict[Outcome, Outcome] = {"win": "loss", "loss": "win", "tie": "tie"}


@dataclass
class _Fitted:
    fit: Fit | None
    cells: Mapping[Cell, CellCount]
    position: int
    kept_until: float = 0.0

    @cached_property
    def controlled(self) -> dict[str, Controlled]:
        if self.fit is None:
            return {}
        outcomes = _outcomes_by_model(self.cells)
        estimates = self.fit.estimates({name: own.battles for name, own in outcomes.items()})
        return {
            name: Controlled(
                **estimate._asdict(), battles=outcomes[name].battles, wins=outcomes[name].wins, ties=outcomes[name].ties
            )
            for name, estimate in estimates.items()
        }

    def read(self, query: FitQuery) -> Mapping[str, Difference | Controlled]:
        if query.reference is None:
            return {name: self.controlled[name] for name in query.names if name in self.controlled}
        return self.fit.differences(query.names, query.reference) if self.fit else {}

    def note_work(self, started: float) -> None:
        now = time.monotonic()
        if now - started > QUICK_SECONDS:
            self.kept_until = max(self.kept_until, now + REST * (now - started))


class FitCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fitted: dict[tuple[str, VoteKind, Control | None], _Fitted] = {}
        self._lock = asyncio.Lock()

    async def answer(self, query: FitQuery) -> dict[str, Any]:
        # A fit that outlasts its asker's patience is still kept, so that the next query is answered.
        found = await asyncio.shield(self._read(query))
        return {name: figures.model_dump() for name, figures in found.items()}

    async def _read(self, query: FitQuery) -> Mapping[str, Difference | Controlled]:
        async with self._lock:
            started = time.monotonic()
            fitted = await self._current(query.arena, query.kind, query.control)
            found = await asyncio.to_thread(fitted.read, query)
            fitted.note_work(started)
        return found

    async def _current(self, arena: str, kind: VoteKind, control: Control | None) -> _Fitted:
        kept = self._fitted.get((arena, kind, control))
        if kept and time.monotonic() < kept.kept_until:
            return kept
        async with self._database.snapshot() as connection:
            row = (await connection.execute(select(rater_cursor))).one()
            is_recounting = row.position < row.recounted
            if kept and (kept.position == row.position or is_recounting):
                return kept
            pairs = await load_pairs(connection, in_arena(pair_counts, arena, kind))
            of_two_replies = in_arena(vote_cells, arena, kind), vote_cells.c.signal == ""
            cells = await load_cells(connection, *of_two_replies) if control else None
        fit = await asyncio.to_thread(_fit, pairs, cells)
        self._fitted[arena, kind, control] = _Fitted(fit, cells or {}, row.position)
        return self._fitted[arena, kind, control]


def _fit(pairs: Mapping[Pair, PairCount], cells: Mapping[Cell, CellCount] | None) -> Fit | None:
    """With cells, it controls for length."""
    if cells is None:
        counts = weighted_counts(pairs.items())
        return Fit(list(counts), list(counts.values())) if counts else None
    # The cells know no voters, so the cap on voters scales all of a pair's votes with one outcome together.
    return fit_with_length(
        LengthCell(cell.pair.first, cell.pair.second, cell.outcome, count, pairs[cell.pair].weight_of(cell.outcome))
        for cell, count in cells.items()
        if cell.pair in pairs
    )


def _outcomes_by_model(cells: Mapping[Cell, CellCount]) -> dict[str, OutcomeCount]:
    outcomes: dict[str, OutcomeCount] = defaultdict(OutcomeCount)
    for cell, count in cells.items():
        outcomes[cell.pair.first].add(cell.outcome, count.votes)
        outcomes[cell.pair.second].add(_REVERSED[cell.outcome], count.votes)
    return outcomes
