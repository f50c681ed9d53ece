"""The keys and values of recent prompts, so that a conversation's next turn prefills only what is new.

A prompt is found only within its scope. Keys differ under each adapter, and the time that a hit saves would tell one
owner how another's prompt begins.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

MIN_MATCH_TOKENS = 8
_TURN_END_TOKENS = MIN_MATCH_TOKENS // 2
"""A prompt is an earlier turn of another if it differs from that one's beginning only in this many last tokens."""


@dataclass(eq=False)
class _CachedPrompt:
    scope: Hashable
    tokens: Any
    kv: Any


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._prompts: list[_CachedPrompt] = []  # The least recently used first.

    @property
    def bytes(self) -> int:
        return sum(cached.kv.nbytes for cached in self._prompts)

    def find(self, prompt: list[int], scope: Hashable = None) -> tuple[int, Any]:
        """Finds the cached prompt that shares the most tokens with this one: how many, and all its keys and values.

        The last token is left to prefill.
        """
        tokens = np.array(prompt[:-1])
        in_scope = [cached for cached in self._prompts if cached.scope == scope]
        lengths = [_common_prefix_length(cached.tokens, tokens) for cached in in_scope]
        longest = max(lengths, default=0)
        if longest < MIN_MATCH_TOKENS:
            return 0, None
        best = in_scope[lengths.index(longest)]
        if 2 * longest > len(best.tokens):  # A shared system prompt is no sign that this conversation goes on.
            self._prompts.remove(best)
            self._prompts.append(best)
        return longest, best.kv

    def add(self, prompt: list[int], kv: Any, scope: Hashable = None) -> None:
        """Caches a prompt's keys and values, in place of the same conversation's earlier turns."""
        if kv.nbytes > self._max_bytes or len(prompt) <= MIN_MATCH_TOKENS:
            return
        tokens = np.array(prompt)
        self._prompts = [
            cached for cached in self._prompts if cached.scope != scope or not _is_earlier_turn(cached.tokens, tokens)
        ]
        self._prompts.append(_CachedPrompt(scope, tokens, kv))
        excess = self.bytes - self._max_bytes
        while excess > 0:
            excess -= self._prompts.pop(0).kv.nbytes


def _is_earlier_turn(old: Any, new: Any) -> bool:
    return _common_prefix_length(old, new) >= len(old) - _TURN_END_TOKENS


def _common_prefix_length(a: Any, b: Any) -> int:
    length = min(len(a), len(b))
    differing = np.flatnonzero(a[:length] != b[:length])
    return int(differing[0]) if len(differing) else length
