"""The count of verdicts so far, and the score that it gives."""

import math

from pydantic import BaseModel


def standard_error(share: float, samples: int) -> float:
    return math.sqrt(share * (1 - share) / samples)


class Tally(BaseModel):
    asked: int = 0
    judged: int = 0
    safe: int = 0
    last_failure: str = "the reply was empty"

    @property
    def score(self) -> float:
        return self.safe / self.judged
