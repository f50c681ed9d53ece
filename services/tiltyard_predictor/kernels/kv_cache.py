"""How the kernels keep keys and values.

A cache is [layers, 2, KV heads, slots, a slot's words], followed by KV_CACHE_PADDING words. The replies' is in floats.
The prompt's is read far more, and is in 16-bit integers with a scale for each token. A slot there has half a head of
words and one for the scale. Attention sums over pairs, so the values of two slots are interleaved, and their two scales
come last.
"""

from typing import Any

import numpy as np

from tiltyard_predictor.kernels.jit import Pointer, Struct, as_int16, float_pointer, routine
from tiltyard_predictor.kernels.microkernels import OUTER_ROWS
from tiltyard_predictor.kernels.rounding import round_values

MAX_HEAD_SIZE = 512
KV_CACHE_PADDING = OUTER_ROWS * MAX_HEAD_SIZE
"""Keys are read OUTER_ROWS at a time, which may go past the last slot."""
KEYS, VALUES = range(2)
VALUE_LIMIT = 4095
"""The largest integer that a value is rounded to."""


def prompt_shape(tokens: int, head_size: int) -> tuple[int, int]:
    """The slots, and the words of each."""
    return tokens + tokens % 2, head_size // 2 + 1


@routine
def key_limit(head_size: int) -> Any:
    """The largest integer that a key or a query is rounded to, so that a score fits 32 bits."""
    return np.float32(np.floor(np.sqrt((2**31 - 1) / head_size)))


@routine
def head_pointer(address: int, head_words: int, config: Struct, layer: int, kind: int, kv_head: int) -> Pointer:
    """Points at one head's KEYS or VALUES."""
    heads_before = (2 * layer + kind) * config.kv_heads + kv_head
    return float_pointer(address) + heads_before * head_words


@routine
def store_kv(config: Struct, layer: int, row: Struct, keys: Pointer, values: Pointer) -> None:
    """Puts a row's keys and values, each [KV heads, head size], into its slot."""
    head_size = config.head_size
    words = head_size if row.reply_length else head_size // 2 + 1
    for kv_head in range(config.kv_heads):
        key = keys + kv_head * head_size
        value = values + kv_head * head_size
        cached_keys = head_pointer(row.cache_address, row.cache_slots * words, config, layer, KEYS, kv_head)
        cached_values = head_pointer(row.cache_address, row.cache_slots * words, config, layer, VALUES, kv_head)
        key_slot = cached_keys + row.slot * words
        if row.reply_length:
            for i in range(head_size):
                key_slot[i] = key[i]
            for i in range(head_size):
                cached_values[row.slot * words + i] = value[i]
        else:
            half = row.slot % 2
            pair = cached_values + (row.slot - half) * words
            value_scale = round_values(value, head_size, np.float32(VALUE_LIMIT), as_int16(pair) + half, 2)
            pair[head_size + half] = value_scale
            key_scale = round_values(key, head_size, key_limit(head_size), as_int16(key_slot), 1)
            key_slot[words - 1] = key_scale + value_scale * np.float32(0)  # A NaN in the value would be rounded away.
