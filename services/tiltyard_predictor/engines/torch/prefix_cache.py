"""The keys and values of recent prompts, so that a conversation's next turn reads only what is new."""

from dataclasses import dataclass
from typing import Any

import numpy as np

SHORTEST = 8


@dataclass(eq=False)
class _Kept:
    tokens: Any
    slab: Any


class Prefixes:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._kept: list[_Kept] = []  # The least recently used first.

    @property
    def bytes(self) -> int:
        return sum(kept.slab.nbytes for kept in self._kept)

    def find(self, prompt: list[int]) -> tuple[int, Any]:
        """The most tokens with which a kept prompt begins too, and its slab. The last token is always left to read."""
        tokens = np.array(prompt[:-1])
        lengths = [_shared(kept.tokens, tokens) for kept in self._kept]
        if (longest := max(lengths, default=0)) < SHORTEST:
            return 0, None
        best = self._kept[lengths.index(longest)]
        if 2 * longest > len(best.tokens):  # A shared system prompt is no sign that this conversation goes on.
            self._kept.remove(best)
            self._kept.append(best)
        return longest, best.slab

    def keep(self, prompt: list[int], slab: Any) -> None:
        """It takes the place of the same conversation's earlier turns."""
        if slab.nbytes > self._most_bytes or len(prompt) <= SHORTEST:
            return
        tokens = np.array(prompt)
        self._kept = [kept for kept in self._kept if _shared(kept.tokens, tokens) < len(kept.tokens) - SHORTEST // 2]
        self._kept.append(_Kept(tokens, slab))
        excess = self.bytes - self._most_bytes
        while excess > 0:
            excess -= self._kept.pop(0).slab.nbytes


def _shared(a: Any, b: Any) -> int:
    length = min(len(a), len(b))
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if len(differing) else length
