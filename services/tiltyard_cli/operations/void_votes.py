"""Takes votes out, by publishing `battle.voided` for each, and finds the retirements that rested on them."""

from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from tiltyard.actions import Retire, Retirement
from tiltyard.events import ActionRequested, BattleVoided, BattleVoted, Event, EventData, SubmissionDeactivated
from tiltyard_bus import Bus
from tiltyard_bus.bus_secrets import salted_digest, voter_salt
from tiltyard_bus.history import read_batches
from tiltyard_bus.messages import readable
from tiltyard_bus.streams import LIFE_CYCLE, VOTES, Stream
from tiltyard_process.tasks import all_of
from tiltyard_upgrade.events import unsalted_digest

VOIDS_AT_ONCE = 256


class CastVote(NamedTuple):
    vote: BattleVoted
    time: datetime


@dataclass(frozen=True)
class VoteFilter:
    """Selects the votes that match all of the fields that are given."""

    voter: str | None = None
    key: str | None = None
    since: datetime | None = None
    arena: str | None = None

    def matches(self, vote: BattleVoted, time: datetime, salt: str) -> bool:
        if self.key is not None and vote.key != self.key:
            return False
        if self.arena is not None and vote.arena != self.arena:
            return False
        if self.since and time < self.since:
            return False
        if not self.voter:
            return True
        # The operator may give a digest in place of the name.
        digests = (salted_digest(self.voter, salt), unsalted_digest(self.voter), self.voter)
        return vote.voter in digests or vote.judge == self.voter


class AffectedRetirement(BaseModel):
    """A retirement that rested, at least in part, on the votes that are voided."""

    submission_id: str
    voided_votes: int
    reason: str


async def find_votes(bus: Bus, vote_filter: VoteFilter) -> list[CastVote]:
    """Find the matching votes that have not been voided yet."""
    salt = await voter_salt(bus)
    by_battle: dict[str, CastVote] = {}
    voided = set()  # A gateway's withdrawal may overtake its vote.
    async for event in _read_events(bus, VOTES, BattleVoted, BattleVoided):
        data = event.data
        if isinstance(data, BattleVoided):
            voided.add(data.vote.battle_id)
        elif isinstance(data, BattleVoted) and vote_filter.matches(data, event.time, salt):
            by_battle.setdefault(data.battle_id, CastVote(data, event.time))
    return [cast for battle_id, cast in by_battle.items() if battle_id not in voided]


async def void_votes(bus: Bus, votes: list[CastVote]) -> None:
    for start in range(0, len(votes), VOIDS_AT_ONCE):
        batch = votes[start : start + VOIDS_AT_ONCE]
        await all_of(bus.emit(BattleVoided(vote=vote), cause=vote.battle_id) for vote, _ in batch)


async def find_affected_retirements(bus: Bus, votes: list[CastVote]) -> list[AffectedRetirement]:
    votes_by_run: dict[tuple[str, int | None], list[CastVote]] = defaultdict(list)
    for cast in votes:
        for side in (cast.vote.a, cast.vote.b):
            votes_by_run[side.submission_id, side.run].append(cast)
    votes_behind_request: dict[tuple[str | None, str | None], int] = {}
    affected = []
    async for event in _read_events(bus, LIFE_CYCLE, ActionRequested, SubmissionDeactivated):
        data = event.data
        if isinstance(data, Retire) and data.retirement.rule != "floor":
            earlier = [vote for vote, time in votes_by_run[data.submission_id, data.run] if time <= event.time]
            votes_behind_request[data.submission_id, data.reason] = _votes_behind(data.retirement, earlier)
        elif isinstance(data, SubmissionDeactivated):
            count = votes_behind_request.get((data.submission_id, data.reason), 0)
            if count > 0:
                affected.append(
                    AffectedRetirement(submission_id=data.submission_id, voided_votes=count, reason=data.reason)
                )
    return affected


def _votes_behind(retirement: Retirement, votes: list[BattleVoted]) -> int:
    """The evidence rule rests on the votes between the two models, and the budget on all of a model's votes."""
    if retirement.rule == "budget":
        return len(votes)
    return sum(vote.a.submission_id in retirement.rivals or vote.b.submission_id in retirement.rivals for vote in votes)


async def _read_events(bus: Bus, stream: Stream, *kinds: type[EventData]) -> AsyncIterator[Event[EventData]]:
    """A stream's events of these kinds, without any that is malformed."""
    subjects = {kind.TYPE for kind in kinds}
    async for messages in read_batches(bus, stream):
        for message in messages:
            if message.subject in subjects and (event := readable(message)):
                yield event
