"""How often, and how soon, a transient failure is tried again."""

from dataclasses import dataclass

LONGEST_DELAY = 300.0
_MAX_DOUBLINGS = 30
"""It keeps the power from overflowing."""


@dataclass(frozen=True)
class RetryPolicy:
    attempts: int
    first_delay: float

    def delay(self, failures: int) -> float:
        doublings = min(failures - 1, _MAX_DOUBLINGS)
        return min(self.first_delay * 2.0**doublings, LONGEST_DELAY)

    def notice(self, cause: str, failures: int) -> str:
        return (
            f"{cause.rstrip('.')}. Retrying in {self.delay(failures):g} s (attempt {failures + 1} of {self.attempts})."
        )
