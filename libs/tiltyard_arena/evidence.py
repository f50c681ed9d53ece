"""A challenger's votes against a rival, as the evidence that the verdict goes by."""

import math
from dataclasses import dataclass, replace
from typing import Self

from tiltyard_arena.e_values import PRIOR, log_e_value

FEWEST_VOTES = 23
"""The margin applies only from this many counted votes, or the 20 of one capped voter could retire a model."""
CAPPED_SHARE = 0.1
"""The cap on voters is named as a cause once those at it have cast more than this share of the votes."""


def format_votes(weight: float) -> str:
    return f"{weight:,.1f}".removesuffix(".0")


@dataclass(frozen=True)
class Votes:
    """From the challenger's side. Wins and losses are after the cap on each voter, and e-values are logarithms."""

    battles: int = 0
    wins: float = 0
    losses: float = 0
    next_weight: float = 1
    """What a further battle adds to them on average. Ties and capped voters add nothing."""
    room: float = math.inf
    """The most that further battles can add. It is finite while the same few voters cast them all."""
    capped: int = 0
    """The battles whose voters have reached the cap."""

    @classmethod
    def of_judge(cls, qualified_wins: int, qualified_losses: int) -> "Votes":
        """A judge's votes decide only if it had qualified."""
        return cls(qualified_wins + qualified_losses, qualified_wins, qualified_losses)

    @property
    def counted(self) -> float:
        """Only these use up a budget, or one capped voter could."""
        return self.wins + self.losses

    @property
    def leads(self) -> bool:
        return self.wins > self.losses

    def that_it_is_better(self) -> float:
        return log_e_value(self.wins, self.losses)

    def that_it_is_not_better_by(self, margin: float) -> float:
        return log_e_value(self.losses, self.wins, margin if self.counted >= FEWEST_VOTES else 0)

    def reversed(self) -> Self:
        return replace(self, wins=self.losses, losses=self.wins)

    def after(self, more: int) -> Self:
        """As they are expected to be after so many more battles."""
        chance = (self.wins + PRIOR) / (self.counted + 2 * PRIOR)
        added = min(more * self.next_weight, self.room)
        wins, losses = self.wins + added * chance, self.losses + added * (1 - chance)
        return replace(self, battles=self.battles + more, wins=wins, losses=losses)

    def describe(self) -> str:
        return f"{format_votes(self.wins)} wins to {format_votes(self.losses)}"

    def describe_shortage(self) -> str | None:
        """Why more battles of the same kind will add little or nothing, if that is so."""
        if self.capped > CAPPED_SHARE * self.battles:
            cause = f"{self.capped:,} of the {self.battles:,} votes are from voters who have reached the cap"
        elif self.counted + self.room < FEWEST_VOTES:
            cause = "all the votes are from one voter, who is capped"
        else:
            return None
        return f"{cause}: give each person a name of their own, or raise the arena's voter_cap"
