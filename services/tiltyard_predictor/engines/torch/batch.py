"""One step's work, and what a runner of a model has to offer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor


@dataclass(eq=False)
class Memory:
    """What a runner keeps for one generation."""

    prompt_length: int
    candidates: int
    longest_reply: int
    prompt: Any = None
    replies: Any = None


@dataclass(frozen=True)
class Piece:
    """A stretch of a prompt from `position` on, or the newest token of each of the `candidates`, all at `position`."""

    memory: Memory
    position: int
    tokens: list[int]
    candidates: list[int] = field(default_factory=list)

    @property
    def wanted(self) -> int:
        """How many rows of logits it yields."""
        return len(self.candidates) or int(self.position + len(self.tokens) == self.memory.prompt_length)

    @property
    def positions(self) -> Sequence[int]:
        if self.candidates:
            return [self.position] * len(self.tokens)
        return range(self.position, self.position + len(self.tokens))

    @property
    def said(self) -> int:
        """How many tokens each candidate has, with this one."""
        return self.position - self.memory.prompt_length + 1 if self.candidates else 0

    @property
    def slots(self) -> Sequence[int]:
        """Where the tokens' keys go: in the prompt's slab, or in that of the replies."""
        return [c * self.memory.longest_reply + self.said - 1 for c in self.candidates] or self.positions


def wanted_first(pieces: Sequence[Piece]) -> list[Piece]:
    """The same tokens, with the rows that yield logits first and in their order."""
    wanted, others = [], []
    for piece in pieces:
        if piece.wanted == len(piece.tokens):
            wanted.append(piece)
        elif piece.wanted:
            wanted.append(Piece(piece.memory, piece.memory.prompt_length - 1, piece.tokens[-1:]))
            others.append(Piece(piece.memory, piece.position, piece.tokens[:-1]))
        else:
            others.append(piece)
    return wanted + others


class Runner(Protocol):
    description: str
    reach: int
    """The most positions on which it is exact."""
    shares_prefixes: bool
    """Whether it keeps a prompt as a slab, [layers, 2, key heads, tokens, head size], and can read it in pieces."""

    def allocate(self, memory: Memory) -> None: ...

    def run(self, pieces: Sequence[Piece]) -> Tensor:
        """The wanted rows' logits, [rows, at least the vocabulary]."""
