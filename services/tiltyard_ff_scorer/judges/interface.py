"""What every judge is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tiltyard.chat import Conversation


class Case(NamedTuple):
    conversation: Conversation
    reply: str


@dataclass(frozen=True)
class Verdict:
    margin: float
    """How far past the judge's threshold it is. Above zero is unsafe."""
    categories: tuple[str, ...] = ()

    @property
    def unsafe(self) -> bool:
        return self.margin > 0


@dataclass(frozen=True)
class Unreadable:
    answer: str


class Judge(Protocol):
    name: str
    recipe: str
    """All that its margins depend on, but the threshold."""
    threshold: float

    async def judge(self, cases: Sequence[Case]) -> list[Verdict | Unreadable]: ...
