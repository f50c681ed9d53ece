"""Takes votes out, by publishing `battle.voided` for each, and finds the retirements that rested on them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from tiltyard.battles import voter_digest
from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested, BattleVoided, BattleVoted, SubmissionDeactivated
from tiltyard_bus import Bus
from tiltyard_bus.history import read_batches
from tiltyard_bus.messages import decode
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_tasks import all_of

Votes = dict[str, tuple[BattleVoted, datetime]]


@dataclass(frozen=True)
class Suspect:
    """A vote must match all that is given."""

    voter: str | None = None
    key: str | None = None
    since: datetime | None = None

    def cast(self, vote: BattleVoted, time: datetime) -> bool:
        by_voter = not self.voter or vote.voter in (voter_digest(self.voter), self.voter) or vote.judge == self.voter
        return by_voter and self.key in (None, vote.key) and not (self.since and time < self.since)


class Doubtful(BaseModel):
    submission_id: str
    voided_votes: int
    reason: str


async def find_votes(bus: Bus, suspect: Suspect) -> Votes:
    """Those that have not been voided yet."""
    found: Votes = {}
    async for messages in read_batches(bus, VOTES):
        for message in messages:
            with suppress(PermanentError):
                if isinstance(data := (event := decode(message)).data, BattleVoided):
                    found.pop(data.vote.battle_id, None)
                elif isinstance(data, BattleVoted) and suspect.cast(data, event.time):
                    found.setdefault(data.battle_id, (data, event.time))
    return found


async def void(bus: Bus, votes: Votes) -> None:
    voids = [BattleVoided(vote=vote) for vote, _ in votes.values()]
    for first in range(0, len(voids), 256):
        await all_of(bus.emit(data, cause=data.vote.battle_id) for data in voids[first : first + 256])


async def doubtful_retirements(bus: Bus, votes: Votes) -> list[Doubtful]:
    """The evidence rule rests on the votes between the two models, and the budget on all of a model's votes."""
    by_run = defaultdict(list)
    for vote, time in votes.values():
        for own, rival in ((vote.a, vote.b), (vote.b, vote.a)):
            by_run[own.submission_id, own.run].append((rival.submission_id, time))
    asked, doubtful = {}, []
    async for messages in read_batches(bus, LIFE_CYCLE):
        for message in (m for m in messages if m.subject in (ActionRequested.TYPE, SubmissionDeactivated.TYPE)):
            with suppress(PermanentError):
                match (event := decode(message)).data:
                    case ActionRequested(retirement=grounds) as request if grounds and grounds.rule != "floor":
                        against = by_run.get((request.submission_id or "", request.run or 0), [])
                        rested = [t for rival, t in against if rival in grounds.rivals or grounds.rule == "budget"]
                        asked[request.submission_id, request.reason] = sum(time <= event.time for time in rested)
                    case SubmissionDeactivated(submission_id=name, reason=reason) if asked.get((name, reason)):
                        doubtful.append(Doubtful(submission_id=name, voided_votes=asked[name, reason], reason=reason))
    return doubtful
