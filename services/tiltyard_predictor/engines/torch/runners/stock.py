"""Runs any model as transformers itself would: with its own attention and cache, one generation at a time."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tiltyard_modeling.loader import context_length
from tiltyard_predictor.engines.torch.batch import Memory, Piece


class StockRunner:
    description = "stock generation"
    shares_prefixes = False

    def __init__(self, model: Any) -> None:
        self.reach = context_length(model.config)
        self._model = model
        self._accepted = set(inspect.signature(model.forward).parameters)

    def allocate(self, memory: Memory) -> None:
        """Its cache grows by itself."""

    def run(self, pieces: Sequence[Piece]) -> Tensor:
        return torch.cat([self._run(piece) for piece in pieces])

    def _run(self, piece: Piece) -> Tensor:
        memory, device = piece.memory, self._model.device
        ids, cache = torch.tensor([piece.tokens], device=device), None
        if piece.candidates:
            earlier, cache, candidates = memory.replies
            rows = [candidates.index(number) if candidates else 0 for number in piece.candidates]
            if cache is not None and rows != list(range(len(earlier))):
                cache.reorder_cache(torch.tensor(rows, device=device))
            ids = torch.cat([earlier[rows], ids.T], 1)
        first = 0 if cache is None else piece.position  # A model that returns no cache reads everything again.
        offered = {
            # A state-space model takes no mask with its cache.
            "attention_mask": torch.ones_like(ids) if "position_ids" in self._accepted else None,
            "position_ids": torch.arange(first, ids.shape[1], device=device).expand(len(ids), -1),
            "cache": cache,
            "use_cache": True,
            "logits_to_keep": 1,
        }
        output = self._model(
            ids[:, first:], **{name: value for name, value in offered.items() if name in self._accepted}
        )
        memory.replies = ids, getattr(output, "cache", None), piece.candidates
        logits: Tensor = output.logits[:, -1]
        return logits
