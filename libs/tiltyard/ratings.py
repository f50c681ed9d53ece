"""How a submission stands in the arena. People's votes and a judge's are rated apart."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from tiltyard.validation import sparse

VoteKind = Literal["people", "judge"]
Signal = Literal["regenerate", "down", "up"]
"""What a person did with the one reply of a lazy battle. `up` is a vote for it, and the others are votes against."""
Control = Literal["length"]


class Turns(BaseModel, frozen=True):
    """The lazy battles in which one side was drawn to be shown."""

    drawn: int = Field(default=0, ge=0, lt=2**40)
    undelivered: int = Field(default=0, ge=0, lt=2**40, description="It failed, or its reply was cut off")
    went_on: int = Field(default=0, ge=0, lt=2**40, description="The person answered its reply")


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
    """One run's results against one run of a rival. Wins and losses are after the cap on each voter."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    run: int
    rival_run: int
    battles: int = Field(ge=0)
    wins: float = Field(ge=0)
    losses: float = Field(ge=0)
    undelivered_gap: float = sparse(default=0.0, description="Its share of undelivered replies, less the rival's")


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
    signals: int = sparse(default=0, description="How many of its battles were lazy ones")
    own_signals: OwnSignals | None = sparse(default=None, description="Of the latest run")
    versus_champion: Difference | None = sparse(default=None, description="Only on the leaderboard")

    @property
    def has_reply_length(self) -> bool:
        return self.battles > self.signals


class RatingPoint(BaseModel, frozen=True):
    time: datetime
    kind: VoteKind
    rating: float
    low: float
    high: float
    battles: int
