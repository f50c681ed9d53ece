"""Compares a model runner's logits with those of stock transformers, since a faster path can be silently wrong."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiltyard_predictor.engines.torch.batch import Chunk, KVCache
from tiltyard_predictor.engines.torch.runners.interface import ModelRunner, Unsupported

Runner = TypeVar("Runner", bound=ModelRunner)

TOLERANCES = {torch.float32: 0.005, torch.bfloat16: 0.15}
"""The most that a row's root mean square error may be, over the standard deviation of its logits."""
_PROMPT_LENGTHS = (19, 11)
_FIRST_CHUNK_TOKENS = 5
_CANDIDATES = 2
_DECODE_STEPS = 3
_TOKEN_ID_LIMIT = 1000


class LogitsCheck:
    """Two random prompts in one batch, each with two candidates, and stock transformers' logits for the four texts."""

    def __init__(self, model: Any) -> None:
        generator = torch.Generator().manual_seed(0)
        id_limit = min(model.config.get_text_config().vocab_size, _TOKEN_ID_LIMIT)
        self._prompts = [torch.randint(id_limit, [length], generator=generator) for length in _PROMPT_LENGTHS]
        self._replies = torch.randint(id_limit, [len(_PROMPT_LENGTHS), _CANDIDATES, _DECODE_STEPS], generator=generator)
        self._expected = self._reference_logits(model).float()
        self._tolerance = TOLERANCES[model.dtype]

    def passed(self, runner: Runner) -> Runner:
        """Gives the runner back, or raises Unsupported if its logits are too far from the reference."""
        logits = self._runner_logits(runner).float()
        row_errors = (logits - self._expected).square().mean(1).sqrt() / self._expected.std(1)
        largest_error = float(row_errors.max())
        if not largest_error <= self._tolerance:  # A NaN fails too.
            raise Unsupported(f"its logits are off by {largest_error:.1%} of their spread")
        return runner

    def _reference_logits(self, model: Any) -> Tensor:
        """The rows are in a runner's order: one for each prompt, and then one for each text in each decode step."""
        texts = [
            torch.cat([prompt, reply])
            for prompt, replies in zip(self._prompts, self._replies, strict=True)
            for reply in replies
        ]
        ids = pad_sequence(texts, batch_first=True).to(model.device)  # No token looks at the padding after it.
        logits = model(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        endings = [logits[row, len(text) - _DECODE_STEPS - 1 : len(text)] for row, text in enumerate(texts)]
        prefill, *decode_steps = torch.stack(endings, 1)  # Each is [texts, vocabulary].
        return torch.cat([prefill[::_CANDIDATES], *decode_steps])

    def _runner_logits(self, runner: ModelRunner) -> Tensor:
        prompts = [prompt.tolist() for prompt in self._prompts]
        caches = [KVCache(len(prompt), _CANDIDATES, _DECODE_STEPS) for prompt in prompts]
        for cache in caches:
            runner.allocate(cache)

        def prefill(start: int, end: int | None) -> Tensor:
            chunks = [Chunk(cache, start, prompt[start:end]) for cache, prompt in zip(caches, prompts, strict=True)]
            return runner.run(chunks)

        def decode(step: int) -> Tensor:
            chunks = [
                Chunk(cache, cache.prompt_length + step, replies[:, step].tolist(), list(range(_CANDIDATES)))
                for cache, replies in zip(caches, self._replies, strict=True)
            ]
            return runner.run(chunks)

        prefilled = 0
        if runner.shares_prefixes:
            prefill(0, _FIRST_CHUNK_TOKENS)
            prefilled = _FIRST_CHUNK_TOKENS
        logits = [prefill(prefilled, None)]
        logits += [decode(step) for step in range(_DECODE_STEPS)]
        return torch.cat(logits)
