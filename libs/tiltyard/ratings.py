"""How a submission stands in the arena. People's votes and a judge's are rated apart."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

VoteKind = Literal["people", "judge"]


class HeadToHead(BaseModel):
    """One run's results against one run of a rival. Wins and losses are after the cap on each voter."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    run: int
    rival_run: int
    battles: int = Field(ge=0)
    wins: float = Field(ge=0)
    losses: float = Field(ge=0)


class Rating(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    rating: float
    low: float = Field(description="The lower end of the 95% interval")
    high: float
    group: str = Field(description="Ratings compare only within a group: the models that a chain of battles joins")
    battles: int = Field(ge=1)
    wins: int
    ties: int
    mean_reply_length: float = Field(description="In characters")
    run: int = Field(description="The latest run that has battled")
    run_battles: int
    position: int = Field(description="How far the stream of votes had been read")
    rivals: dict[str, HeadToHead] = {}


class RatingPoint(BaseModel, frozen=True):
    time: datetime
    kind: VoteKind
    rating: float
    low: float
    high: float
    battles: int
