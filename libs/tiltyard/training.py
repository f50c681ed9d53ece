"""Training a reward model on preference pairs: what it scores, and how far an arena's retraining is."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from tiltyard.events import UtcTime
from tiltyard.records import LogEntry
from tiltyard.submissions import TrainedReward
from tiltyard.validation import Input

FEWEST_PAIRS = 50

Baseline = Literal["longer", "shorter", "present"]
BASELINE_NAMES: dict[Baseline, str] = {
    "longer": "the longer reply",
    "shorter": "the shorter reply",
    "present": "the present reward model",
}


class TrainingReport(BaseModel, frozen=True):
    """How often a new reward model picks the chosen reply in pairs that it was not trained on. A tie counts half."""

    accuracy: float
    low: float = Field(description="Of a 95% interval, in which the pairs of one conversation count as related")
    high: float
    baselines: dict[Baseline, float] = Field(description="Their accuracies on the same pairs")
    is_better: bool = Field(description="It is surely above a coin's half, and above every baseline")
    verdict: str
    base: str
    training_pairs: int
    held_out_pairs: int
    held_out_conversations: int

    def describe(self) -> str:
        figures = f"{self.accuracy:.1%} (95%: {self.low:.1%} to {self.high:.1%})"
        others = ", ".join(f"{BASELINE_NAMES[name]} {share:.1%}" for name, share in self.baselines.items())
        return f"It agrees with {figures} of {self.held_out_pairs:,} held-out pairs. The baselines: {others}."


class RetrainRequest(Input):
    since: UtcTime | None = Field(default=None, description="Leave out the battles before this time")


class Retraining(BaseModel, frozen=True):
    """One request to learn from an arena's votes, and to enter its champion with the new reward model."""

    id: str
    arena: str
    champion: str
    requested_by: str
    requested: datetime = Field(description="Later battles are not used")
    since: datetime | None = None
    state: Literal["queued", "running", "entered", "declined", "failed"] = Field(
        default="queued", description="`declined` has entered nothing, for the reason in the last entry of its log"
    )
    report: TrainingReport | None = None
    trained_reward: TrainedReward | None = None
    submission_id: str | None = Field(default=None, description="The challenger")
    logs: list[LogEntry] = []

    @property
    def is_over(self) -> bool:
        return self.state not in ("queued", "running")
