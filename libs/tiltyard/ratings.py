"""How a submission stands in the arena. People's votes and a judge's are rated apart."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tiltyard.validation import sparse

VoteKind = Literal["people", "judge"]
Signal = Literal["regenerate", "down", "up"]
"""What a person did with the one reply of a lazy battle. `up` is a vote for it, and the others are votes against."""
Control = Literal["length"]

_QUALIFIED = "By a judge that had passed the control pairs. Only these decide"


def _count(description: str) -> Any:
    return Field(default=0, ge=0, lt=2**40, description=description)


class Turns(BaseModel, frozen=True):
    """The lazy battles in which one side was drawn to write the first reply, after the cap on each voter."""

    drawn: int = _count("All of them")
    undelivered: int = _count("An error, a refusal, an empty reply, a caller who gave up, a prompt that it cannot take")
    went_on: int = _count("The person went on from its first reply")
    regenerated: int = _count("Its first reply was regenerated, and not returned to")
    settled: int = _count("First replies that were not regenerated, and are now 30 minutes old")
    ended: int = _count("Of the settled ones, those after which nothing followed")


_Change = Annotated[int, Field(gt=-(2**31), lt=2**31)]


class TurnChanges(BaseModel, frozen=True):
    """What is to be added to one side's `Turns`. A count falls when a person returns, or the cap scales theirs down.

    Most changes are zero, and are left out, since these events are kept for ever.
    """

    played: _Change = sparse(default=0, description="As `drawn`, but before the cap on each voter")
    drawn: _Change = sparse(default=0)
    undelivered: _Change = sparse(default=0)
    went_on: _Change = sparse(default=0)
    regenerated: _Change = sparse(default=0)
    settled: _Change = sparse(default=0)
    ended: _Change = sparse(default=0)


class OwnSignals(BaseModel, frozen=True, allow_inf_nan=False):
    """What people did with one run's own replies in lazy battles, whoever the hidden side was."""

    turns: int = Field(default=0, ge=0)
    liked: float = Field(default=0, ge=0, description="Thumbs up, after the cap on each voter")
    disliked: float = Field(default=0, ge=0, description="Regenerations, thumbs down and undelivered replies")

    def plus(self, other: "OwnSignals") -> "OwnSignals":
        return OwnSignals(
            turns=self.turns + other.turns, liked=self.liked + other.liked, disliked=self.disliked + other.disliked
        )


class Difference(BaseModel, frozen=True):
    """One rating less another, with the 95% interval."""

    difference: float
    low: float
    high: float


class HeadToHead(BaseModel):
    """One run's results against one run of a rival. Wins and losses are after the cap on each voter.

    The wins that it owes to signals against the rival's replies count only as far as it delivers replies itself.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    run: int
    rival_run: int
    battles: int = Field(ge=0)
    wins: float = Field(ge=0)
    losses: float = Field(ge=0)
    turns: Turns = sparse(default=Turns(), description="Its lazy battles against this rival")
    rival_turns: Turns = sparse(default=Turns(), description="The rival's lazy battles against it")
    position: int = Field(default=0, description="How far the stream had been read when these counts last changed")
    qualified_wins: int = _count(_QUALIFIED)
    qualified_losses: int = _count(_QUALIFIED)

    def reversed(self) -> "HeadToHead":
        """From the rival's side."""
        own = ("run", "wins", "turns", "qualified_wins")
        rivals = ("rival_run", "losses", "rival_turns", "qualified_losses")
        swapped = {name: getattr(self, other) for name, other in zip(own + rivals, rivals + own, strict=True)}
        return self.model_copy(update=swapped)


class Rating(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    rating: float
    low: float = Field(description="The lower end of the 95% interval")
    high: float
    group: str = Field(description="Ratings compare only within a group: the models that a chain of battles joins")
    battles: int = Field(ge=1)
    wins: int
    ties: int
    mean_reply_length: float = Field(description="In characters, without the votes that are signals")
    run: int = Field(description="The latest run that has battled")
    run_battles: int
    position: int = Field(description="How far the stream of votes had been read")
    rivals: dict[str, HeadToHead] = {}
    signals: int = Field(default=0, description="How many of its battles were lazy ones")
    qualified_battles: int = _count(_QUALIFIED)
    own_signals: OwnSignals | None = Field(default=None, description="Of the latest run")
    versus_champion: Difference | None = Field(default=None, description="Only on the leaderboard")

    @property
    def has_reply_length(self) -> bool:
        return self.battles > self.signals


class Unrated(BaseModel, frozen=True):
    """What lazy battles have shown of a submission that people's votes give no rating."""

    run: int = Field(description="The latest run that has been drawn")
    position: int = Field(description="How far the stream of votes had been read when these counts last changed")
    rivals: dict[str, HeadToHead] = {}
    own_signals: OwnSignals = Field(default=OwnSignals(), description="Of the latest run")


class RatingPoint(BaseModel, frozen=True):
    time: datetime
    kind: VoteKind
    rating: float
    low: float
    high: float
    battles: int
