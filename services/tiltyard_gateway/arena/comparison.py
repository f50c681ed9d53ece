"""Compares two submissions of one arena: their votes so far, what is still needed, and what holds a verdict back."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import get_args

from sqlalchemy import select

from tiltyard.comparisons import ComparedSide, Comparison
from tiltyard.ratings import Control, Signal, Turns, VoteKind
from tiltyard.records import Record, Status
from tiltyard_arena.forecast import Lead
from tiltyard_arena.pair_counts import UNIT, Pair, PairCount
from tiltyard_arena.standings import Results, format_votes, is_held
from tiltyard_db import Database
from tiltyard_db.tables import pair_counts, rater_cursor, vote_cells
from tiltyard_db.vote_counts import is_pair, load_cells, load_pairs
from tiltyard_gateway.arena.battle_history import BattleFilter, count_battles
from tiltyard_gateway.arena.fits import FitCache
from tiltyard_gateway.arena.turn_counts import unreported_turns_of
from tiltyard_gateway.submissions.live_models import LiveArena

DAY = timedelta(days=1)
CAPPED_SHARE = 0.9
"""The cap on voters is named as a cause once it leaves less than this share of the votes."""


async def compare(
    database: Database,
    fits: FitCache,
    arena: LiveArena,
    kind: VoteKind,
    one: Record,
    other: Record,
    control: Control | None = None,
) -> Comparison:
    """`control` applies to the difference alone, since it decides nothing."""
    first, second = sorted((one, other), key=lambda record: record.submission_id)
    count, sides = await _load_pair(database, kind, first, second)
    of_first = Results(count.battles, count.weighed_wins / UNIT, count.weighed_losses / UNIT, count.undelivered_gap)
    is_first = one is first
    results = of_first if is_first else of_first.reversed()

    # In a draw the champion leads, since it keeps the title.
    one_leads = (results.wins, one.champion) >= (results.losses, other.champion)
    leader, trailer = (one, other) if one_leads else (other, one)
    standings = arena.standings(kind)
    other_battles = max(_run_battles(leader if trailer.champion else trailer, kind) - count.battles, 0)
    lead = Lead(
        results if one_leads else results.reversed(), trailer.champion, standings, arena.settings, other_battles
    )
    can_meet = all(record.is_active for record in (one, other))
    battles_left = lead.battles_left() if can_meet or lead.is_decided else None
    days_left = None
    if battles_left is not None and one.status is other.status is Status.DEPLOYED:
        pace = await _votes_a_day(database, kind, count.battles, one, other)
        days_left = battles_left / pace if pace else None
    holds = [*_holds_of_arena(arena, kind, trailer), *_holds_of_votes(lead, count, kind, leader, trailer)]
    holds += _holds_of_models(arena, lead, leader, trailer)
    if await _is_recounting(database):
        holds.append("the votes are being counted again")

    differences = await fits.differences(arena.name, kind, [one.submission_id], other.submission_id, control)
    difference = differences.get(one.submission_id)
    return Comparison(
        submission_id=one.submission_id,
        other=other.submission_id,
        votes=kind,
        **(dict(difference) if difference else dict.fromkeys(["difference", "low", "high"])),
        wins=results.wins,
        losses=results.losses,
        wins_cast=count.wins if is_first else count.losses,
        losses_cast=count.losses if is_first else count.wins,
        ties_cast=count.ties,
        evidence=lead.evidence,
        needed=standings.threshold,
        decided=lead.is_decided,
        battles_left=battles_left,
        days_left=days_left,
        held_back_by=holds,
        verdict=_with_holds(_finding(lead, leader.submission_id, trailer.submission_id, battles_left), holds),
        sides=(sides[one.submission_id], sides[other.submission_id]),
    )


async def _load_pair(
    database: Database, kind: VoteKind, first: Record, second: Record
) -> tuple[PairCount, dict[str, ComparedSide]]:
    """The rater's counts as they are now, which may be ahead of the ratings that it has announced."""
    pair = Pair(kind, first.submission_id, first.run, second.submission_id, second.run)
    async with database.snapshot() as connection:
        count = (await load_pairs(connection, *is_pair(pair_counts, pair))).get(pair, PairCount())
        cells = await load_cells(connection, *is_pair(vote_cells, pair), vote_cells.c.signal != "")
        if kind == "people":
            count.add_turns(*await unreported_turns_of(connection, pair))
    signals: Counter[tuple[str, str]] = Counter()
    for cell, tally in cells.items():
        first_was_shown = (cell.outcome == "win") == (cell.signal == "up")
        signals[pair.first if first_was_shown else pair.second, cell.signal] += tally.votes
    turns = zip((pair.first, pair.second), count.turns, strict=True)
    return count, {name: _side(name, own, signals) for name, own in turns}


async def _is_recounting(database: Database) -> bool:
    async with database.read() as connection:
        return bool(await connection.scalar(select(rater_cursor.c.position < rater_cursor.c.recounted)))


def _run_battles(record: Record, kind: VoteKind) -> int:
    rating = record.ratings.get(kind)
    return rating.run_battles if rating and rating.run == record.run else 0


def _side(name: str, turns: Turns, signals: Counter[tuple[str, str]]) -> ComparedSide:
    delivered = turns.drawn - turns.undelivered
    return ComparedSide(
        submission_id=name,
        drawn=turns.drawn,
        undelivered_share=turns.undelivered / turns.drawn if turns.drawn else None,
        went_on_share=turns.went_on / delivered if delivered > 0 else None,
        signals={signal: signals[name, signal] for signal in get_args(Signal)},
    )


async def _votes_a_day(database: Database, kind: VoteKind, votes: int, one: Record, other: Record) -> float:
    """The pace of the last day, or of the time for which both have been deployed if that is shorter."""
    now = datetime.now(UTC)
    together = max(now - max(one.status_since, other.status_since), timedelta(seconds=1))
    if together <= DAY:
        return votes * (DAY / together)
    recent = BattleFilter(one.arena, kind, one.submission_id, other.submission_id, since=now - DAY)
    return await count_battles(database, recent)


def _holds_of_arena(arena: LiveArena, kind: VoteKind, trailer: Record) -> Iterator[str]:
    settings = arena.settings
    if kind != settings.retire_on:
        yield f"retire_on is {settings.retire_on}, so these votes decide nothing"
    if arena.state.paused:
        yield "retirement is paused"
    elif settings.retirement_dry_run:
        yield "retirement is in a dry run"
    if arena.state.is_manual and trailer.champion:
        yield "promotion is manual"
    if settings.keep_best > 1:
        yield f"the best {settings.keep_best} are kept"


def _holds_of_votes(lead: Lead, count: PairCount, kind: VoteKind, leader: Record, trailer: Record) -> Iterator[str]:
    counted = (count.weighed_wins + count.weighed_losses + count.weighed_ties) / UNIT
    if counted < CAPPED_SHARE * count.battles and not lead.is_decided:
        cap = lead.settings.voter_cap
        yield f"the cap of {cap} for each voter counts only {format_votes(counted)} of the {count.battles:,} votes"
    if not lead.standings.are_believed(lead.results, of_champion=leader.champion):
        points = 100 * lead.results.undelivered_gap
        yield f"the share of undelivered replies is {points:.0f} points higher for {leader.submission_id}"
    ahead, behind = leader.ratings.get(kind), trailer.ratings.get(kind)
    needs_higher_rating = lead.settings.margin or trailer.champion
    if lead.is_decided and needs_higher_rating and ahead and behind and ahead.rating <= behind.rating:
        yield f"{trailer.submission_id} is still rated higher, by its earlier runs or its other rivals"


def _holds_of_models(arena: LiveArena, lead: Lead, leader: Record, trailer: Record) -> Iterator[str]:
    if leader.failing_since:
        yield f"{leader.submission_id} is failing"
    if trailer.pinned:
        yield f"{trailer.submission_id} is pinned"
    for record in (leader, trailer):
        if record.status is not Status.DEPLOYED:
            if not lead.is_decided:
                yield f"{record.submission_id} is {record.status}"
        elif record.shadow:
            yield f"{record.submission_id} is a shadow"
        elif is_held(record, arena.settings.held_under):
            yield f"{record.submission_id} is held for its safety score"


def _finding(lead: Lead, leader: str, trailer: str, battles_left: int | None) -> str:
    results, margin = lead.results, lead.settings.margin
    if not results.battles:
        return f"{leader} and {trailer} have no votes between their present runs yet"
    if lead.standings.is_enough(results):
        return f"{leader} is better than {trailer}, by {results.describe()}"
    if not lead.is_decided:
        standing = f"{leader} leads {trailer} by" if results.wins > results.losses else f"{leader} and {trailer} are at"
        outlook = f", and a verdict needs about {battles_left:,} more votes" if battles_left else ""
        return f"{standing} {results.describe()}{outlook}"
    if margin and lead.standings.is_enough(results, margin):
        return f"{leader} leads by {results.describe()}, which shows that {trailer} is not {margin:g} Elo better"
    return f"{leader} and {trailer} have used their budget of battles, at {results.describe()}"


def _with_holds(finding: str, holds: list[str]) -> str:
    return f"{finding}, but {', and '.join(holds)}." if holds else f"{finding}."
