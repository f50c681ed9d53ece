"""The settings by which one arena decides."""

from dataclasses import dataclass
from datetime import timedelta

from tiltyard.ratings import VoteKind
from tiltyard_process.settings import Settings


@dataclass(frozen=True)
class Policy:
    retire_on: VoteKind
    error_rate: float
    margin: float
    battle_budget: int | None
    keep_best: int
    promotion_delay: timedelta
    held_under: float | None
    dry_run: bool
    manual: bool
    paused: bool

    @classmethod
    def of(cls, settings: Settings, *, manual: bool = False, paused: bool = False) -> "Policy":
        return cls(
            retire_on=settings.retire_on,
            error_rate=settings.error_rate,
            margin=settings.margin,
            battle_budget=settings.battle_budget,
            keep_best=settings.keep_best,
            promotion_delay=timedelta(seconds=settings.promotion_delay),
            held_under=settings.held_under,
            dry_run=settings.retirement_dry_run,
            manual=manual,
            paused=paused,
        )

    def evidence_needed(self, field: int) -> float:
        """Among so many models, any of the others could beat one by luck. They share the error rate."""
        return max(field - 1, 1) / self.error_rate
