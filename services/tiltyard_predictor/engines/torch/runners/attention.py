"""One step's attention, twice: in torch for any device, and by the compiled kernel. Each keeps a prompt's keys once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tiltyard_kernels.attention import HEADS, KEYS, MOST_PARTS, ROW, TILE, attend, partial_floats
from tiltyard_kernels.microkernels import QUERIES
from tiltyard_kernels.thread_pool import the_crew
from tiltyard_predictor.engines.torch.batch import Piece

NO_WINDOW = 2**23
_PART_KEYS = 4 * KEYS


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int
    window: int
    scaling: float
    softcap: float


def _slab_of(piece: Piece) -> Any:
    return piece.memory.replies if piece.candidates else piece.memory.prompt


class TorchAttention:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        device = pieces[0].memory.prompt.device
        self._pieces = pieces
        self._sizes = [len(piece.tokens) for piece in pieces]
        self._slots = [torch.tensor(piece.slots, device=device) for piece in pieces]

    def __call__(self, layer: int, heads: Heads, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All are [tokens, heads, head size]."""
        fresh = torch.stack([key, value]).transpose(1, 2).split(self._sizes, 2)
        for piece, slots, states in zip(self._pieces, self._slots, fresh, strict=True):
            _slab_of(piece)[layer].index_copy_(2, slots, states.to(_slab_of(piece).dtype))
        each = zip(self._pieces, self._slots, query.split(self._sizes), strict=True)
        return torch.cat([(_write if p.candidates else _read)(layer, heads, p, slots, q) for p, slots, q in each])


def _read(layer: int, heads: Heads, piece: Piece, positions: Tensor, query: Tensor) -> Tensor:
    keys, values = piece.memory.prompt[layer, :, :, : piece.position + len(query)]
    ages = positions[:, None] - torch.arange(keys.shape[1], device=query.device)
    visible, query = (ages >= 0) & (ages < heads.window), query.transpose(0, 1)
    keys, values = (states.repeat_interleave(heads.queries // heads.keys, 0) for states in (keys, values))
    if heads.softcap:
        out: Tensor = _weights(query @ keys.mT, heads, visible) @ values
    else:
        out = scaled_dot_product_attention(query[None], keys[None], values[None], visible, scale=heads.scaling)[0]
    return out.transpose(0, 1)


def _write(layer: int, heads: Heads, piece: Piece, slots: Tensor, query: Tensor) -> Tensor:
    keys, values = piece.memory.prompt[layer, :, :, max(piece.position + 1 - heads.window, 0) :]
    own = slots[:, None] - torch.arange(min(piece.said, heads.window), device=query.device)
    own_keys, own_values = piece.memory.replies[layer][:, :, own]  # [key heads, candidates, said, head size]
    query = query.unflatten(1, (heads.keys, -1)).transpose(0, 1)  # [key heads, candidates, group, head size]
    scores = (query.flatten(1, 2) @ keys.mT).unflatten(1, query.shape[1:3])
    weights = _weights(torch.cat([scores, query @ own_keys.mT], 3), heads, None)
    of_prompt, of_own = weights.split([keys.shape[1], own.shape[1]], 3)
    out: Tensor = (of_prompt.flatten(1, 2) @ values).view(query.shape) + of_own @ own_values
    return out.transpose(0, 1).flatten(1, 2)


def _weights(products: Tensor, heads: Heads, visible: Tensor | None) -> Tensor:
    scores = products.float() * heads.scaling
    if heads.softcap:
        scores = (scores / heads.softcap).tanh() * heads.softcap
    return (scores if visible is None else scores.masked_fill(~visible, -torch.inf)).softmax(-1).to(products.dtype)


class KernelAttention:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._tiles: dict[int, Any] = {}
        self.rows = np.array([row for piece in pieces for row in _rows(piece)], ROW)

    def tiles(self, heads: Heads) -> Any:
        if (group := heads.queries // heads.keys) not in self._tiles:
            self._tiles[group] = np.array(list(_tiles(self._pieces, group)), TILE)
        return self._tiles[group]

    def __call__(self, layer: int, heads: Heads, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        projected = tuple(states.float().contiguous().numpy() for states in (query, key, value))
        partial, out = np.empty(partial_floats(*query.shape), np.float32), torch.empty(query.shape)
        layout = np.array([heads], HEADS)
        the_crew().run(attend, layout, layer, self.rows, self.tiles(heads), projected, partial, out.numpy())
        return out


def _bounds(piece: Piece) -> list[int]:
    """Candidates are few, so their prompt is cut into parts for the threads. Only its own length decides where."""
    length = piece.memory.prompt_length
    parts = min(max(length // _PART_KEYS, 1), MOST_PARTS) if piece.candidates else 1
    return [length * part // parts // KEYS * KEYS for part in range(parts)] + [length]


def _rows(piece: Piece) -> Iterator[tuple[int, ...]]:
    slab = _slab_of(piece)
    address, capacity, said, parts = slab.data_ptr(), slab.shape[3], piece.said, len(_bounds(piece)) - 1
    for position, slot in zip(piece.positions, piece.slots, strict=True):
        yield position, address, capacity, slot, said, parts


def _tiles(pieces: Sequence[Piece], group: int) -> Iterator[tuple[int, ...]]:
    first = 0
    for piece in pieces:
        queries, bounds, positions = len(piece.tokens) * group, _bounds(piece), piece.positions
        address = piece.memory.prompt.data_ptr()
        for offset in range(0, queries, QUERIES):
            count = min(QUERIES, queries - offset)
            seen = positions[(offset + count - 1) // group] + 1
            for part in range(len(bounds) - 1):
                yield address, bounds[-1], first + offset, count, bounds[part], min(bounds[part + 1], seen), part
        first += queries
