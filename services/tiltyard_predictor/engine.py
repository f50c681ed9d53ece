"""Generates with a stock transformers model. Each prompt is read once, and finished candidates leave the batch."""

import inspect
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiltyard.errors import PermanentError
from tiltyard.generation import GenerationParams
from tiltyard_modeling.loading import context_length
from tiltyard_predictor.candidates import Candidate
from tiltyard_predictor.sampling import penalized, sample

BATCH_TOKENS = 16384
"""Bounds the memory of the key-value cache. A request that needs more runs alone."""


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    params: GenerationParams
    candidates: list[Candidate]
    seed: int | None
    abandoned: Callable[[], bool]


class Engine:
    def __init__(self, model: Any, vocabulary: int) -> None:
        self.context_length = context_length(model)
        self._model = model
        self._vocabulary = vocabulary
        self._accepted = set(inspect.signature(model.forward).parameters)

    def batches(self, generations: list[Generation]) -> list[list[Generation]]:
        batches: list[list[Generation]] = []
        for generation in generations:
            if batches and self._fit_together([*batches[-1], generation]):
                batches[-1].append(generation)
            else:
                batches.append([generation])
        return batches

    def _fit_together(self, batch: list[Generation]) -> bool:
        length = max(len(g.prompt) for g in batch) + max(g.params.max_output_tokens for g in batch)
        can_pad = "position_ids" in self._accepted
        return (
            can_pad and length <= self.context_length and length * sum(len(g.candidates) for g in batch) <= BATCH_TOKENS
        )

    @torch.inference_mode()
    def generate(self, batch: list[Generation]) -> Iterator[Generation]:
        """Fills in the candidates, and yields each generation when its last one has finished."""
        device = self._model.device
        seeds = {g: secrets.randbits(63) if g.seed is None else g.seed for g in batch}
        generators = {g: torch.Generator(device).manual_seed(seed) for g, seed in seeds.items()}
        prompts = [torch.tensor(g.prompt, device=device) for g in batch]
        ids = pad_sequence(prompts, batch_first=True, padding_side="left")  # [rows, tokens]
        mask = pad_sequence([torch.ones_like(prompt) for prompt in prompts], batch_first=True, padding_side="left")
        logits, cache = self._forward(ids, mask, None)

        rows = [(g, candidate) for g in batch for candidate in g.candidates]
        kept = torch.tensor([batch.index(g) for g, _ in rows], device=device)  # The row from which each row goes on.
        logits = logits[kept]
        while True:
            for generation in dict.fromkeys(g for g, _ in rows):
                own = [row for row, (g, _) in enumerate(rows) if g is generation]
                _extend(generation, [rows[row][1] for row in own], logits[own], generators[generation])
                if all(candidate.finished for candidate in generation.candidates):
                    yield generation
            going_on = [row for row, (g, candidate) in enumerate(rows) if not candidate.finished and not g.abandoned()]
            if not going_on:
                return
            rows, kept = [rows[row] for row in going_on], kept[going_on]
            if cache is not None and kept.tolist() != list(range(len(ids))):
                cache.reorder_cache(kept)
            newest = torch.tensor([candidate.tokens[-1:] for _, candidate in rows], device=device)
            ids, mask = torch.cat([ids[kept], newest], 1), torch.cat([mask[kept], torch.ones_like(newest)], 1)
            logits, cache = self._forward(ids, mask, cache)
            kept = torch.arange(len(rows), device=device)

    def _forward(self, ids: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """The next token's logits, [rows, vocabulary]. A model that returns no cache reads everything again."""
        new = slice(None) if cache is None else slice(-1, None)
        offered = {
            # A state-space model takes no mask with its cache, and is never padded.
            "attention_mask": mask if "position_ids" in self._accepted else None,
            "position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, new],
            "cache": cache,
            "use_cache": True,
            "logits_to_keep": 1,
        }
        output = self._model(ids[:, new], **{name: value for name, value in offered.items() if name in self._accepted})
        # An embedding table may be padded past the tokenizer. Its spare rows are never sampled.
        return output.logits[:, -1, : self._vocabulary].float(), getattr(output, "cache", None)


def _extend(generation: Generation, candidates: list[Candidate], logits: Tensor, generator: torch.Generator) -> None:
    if logits.isnan().any():
        raise PermanentError("The model's output is not a number (NaN). Check its weights.")
    prompt = torch.tensor(generation.prompt, device=logits.device)
    outputs = torch.tensor([candidate.tokens for candidate in candidates], dtype=torch.long, device=logits.device)
    tokens = sample(penalized(logits, prompt, outputs, generation.params), generation.params, generator)
    log_probabilities = logits.gather(1, tokens[:, None])[:, 0] - logits.logsumexp(1)
    for candidate, token, log_probability in zip(candidates, tokens.tolist(), log_probabilities.tolist(), strict=True):
        candidate.add(token, log_probability)
