"""Sampling, by vLLM's definitions and in its order: penalties, temperature, min-p, top-k, top-p."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltyard.errors import PermanentError
from tiltyard.generation import GenerationParams
from tiltyard_kernels.top_k import MOST_RANKED, rank

Array = Any


def draws(seed: int, step: int, candidates: int) -> Array:
    """Each candidate's number between 0 and 1. It does not depend on who else is in the batch."""
    return np.random.default_rng([seed, step]).random(candidates)


def next_tokens(
    logits: Tensor, vocabulary: int, prompt: list[int], said: list[list[int]], params: GenerationParams, chances: Array
) -> list[tuple[int, float]]:
    """Each row's token, and its log-probability under the model alone.

    An embedding table may be padded past the tokenizer's `vocabulary`. Its spare rows are never sampled.
    """
    logits, vocabulary = logits.float().contiguous(), min(vocabulary, logits.shape[1])
    count = 1 if params.greedy else min(params.top_k, vocabulary)
    values, ids, log_sums = _likeliest(logits, vocabulary, count)
    if np.isnan(log_sums).any():
        raise PermanentError("The model's output is not a number (NaN). Check its weights.")
    plain = values
    if (params.repetition_penalty, params.frequency_penalty, params.presence_penalty) != (1, 0, 0):
        values, ids, _ = _likeliest(penalized(logits, prompt, said, params), vocabulary, count)
        plain = logits.gather(1, torch.from_numpy(ids).to(logits.device)).cpu().numpy()
    sums = distribution(values, params).cumsum(1)
    places = np.arange(len(ids)), (sums <= chances[:, None] * sums[:, -1:]).sum(1)
    return list(zip(ids[places].tolist(), (plain[places] - log_sums).tolist(), strict=True))


def _likeliest(logits: Tensor, vocabulary: int, count: int) -> tuple[Array, Array, Array]:
    """The logits and ids of the likeliest tokens, both [rows, count], and the logarithm of the softmax's sum."""
    if logits.device.type == "cpu" and count <= MOST_RANKED:
        shape = len(logits), count
        found = np.empty(shape, np.float32), np.empty(shape, np.int64), np.empty(len(logits), np.float32)
        rank(logits.numpy(), vocabulary, *found)
        return found
    values, ids = logits[:, :vocabulary].topk(count)
    return values.cpu().numpy(), ids.cpu().numpy(), logits[:, :vocabulary].logsumexp(1).cpu().numpy()


def penalized(logits: Tensor, prompt: list[int], said: list[list[int]], params: GenerationParams) -> Tensor:
    """Only the repetition penalty looks at the prompt."""
    outputs = torch.tensor(said, dtype=torch.long, device=logits.device)  # [rows, tokens so far]
    seen = torch.cat([outputs.new_tensor(prompt).expand(len(said), -1), outputs], 1)
    before, penalty = logits.gather(1, seen).double(), params.repetition_penalty
    repeated = torch.where(before > 0, before / penalty, before * penalty).clamp(-1e38, 1e38)
    logits = logits.scatter(1, seen, repeated.float())
    logits.scatter_add_(1, outputs, logits.new_full(outputs.shape, -params.frequency_penalty))
    return logits.scatter_(1, outputs, logits.gather(1, outputs) - params.presence_penalty)


def distribution(values: Array, params: GenerationParams) -> Array:
    """The probabilities of the top k, from their logits, [rows, k], likeliest first."""
    weights = np.exp((values.astype(np.float64) - values[:, :1]) / (1 if params.greedy else params.temperature))
    weights *= weights >= params.min_p  # The likeliest weighs 1.
    weights /= weights.sum(1, keepdims=True)
    weights *= weights.cumsum(1) - weights < params.top_p
    return weights / weights.sum(1, keepdims=True)
