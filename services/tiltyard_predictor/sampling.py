"""Sampling, by vLLM's definitions and in its order: penalties, temperature, min-p, top-k, top-p."""

import torch
from torch import Tensor

from tiltyard.generation import GenerationParams


def penalized(logits: Tensor, prompt: Tensor, outputs: Tensor, params: GenerationParams) -> Tensor:
    """logits: [rows, vocabulary]; prompt: [tokens]; outputs: [rows, tokens so far]."""
    if (params.repetition_penalty, params.frequency_penalty, params.presence_penalty) == (1, 0, 0):
        return logits
    counts = torch.zeros_like(logits).scatter_add_(1, outputs, torch.ones_like(outputs, dtype=logits.dtype))
    seen = (counts > 0).index_fill_(1, prompt, True)  # Only the repetition penalty looks at the prompt.
    repeated = torch.where(logits > 0, logits / params.repetition_penalty, logits * params.repetition_penalty)
    lowered = (
        torch.where(seen, repeated, logits) - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)
    )
    return lowered.nan_to_num()  # An extreme penalty overflows.


def distribution(logits: Tensor, params: GenerationParams) -> tuple[Tensor, Tensor]:
    """The probabilities of the likeliest tokens, and their ids: both [rows, k]."""
    greedy = params.temperature < 1e-5
    values, ids = logits.topk(1 if greedy else min(params.top_k, logits.shape[1]))
    weights = ((values.double() - values[:, :1]) / (params.temperature or 1)).exp()  # The likeliest weighs 1.
    weights = weights * (weights >= params.min_p)
    weights = weights / weights.sum(1, keepdim=True)
    weights = weights * (weights.cumsum(1) - weights < params.top_p)
    return weights / weights.sum(1, keepdim=True), ids


def sample(logits: Tensor, params: GenerationParams, generator: torch.Generator) -> Tensor:
    """One token for each row."""
    probabilities, ids = distribution(logits, params)
    return ids.gather(1, torch.multinomial(probabilities, 1, generator=generator))[:, 0]
