"""Loads a model, and picks the fastest runner whose logits agree with those of stock transformers."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tiltyard.errors import one_line
from tiltyard_kernels.torch_layers import expand_on_use, pack_layers
from tiltyard_modeling.loader import load_causal_model, refusing
from tiltyard_predictor.engines.torch.batch import Memory, Piece, Runner
from tiltyard_predictor.engines.torch.runners.fused import FAMILY, FusedRunner
from tiltyard_predictor.engines.torch.runners.shared_prefix import SharedRunner, Unsupported
from tiltyard_predictor.engines.torch.runners.stock import StockRunner

Kind = TypeVar("Kind", bound=Runner)

TOLERANCES = {torch.float32: 0.005, torch.bfloat16: 0.15}
"""Of the largest root mean square error in a row of logits, over the row's standard deviation."""
_PROMPTS, _CANDIDATES, _STEPS = (19, 11), 2, 3


@dataclass
class Runners:
    stock: StockRunner
    device: torch.device
    fast: Runner | None = None
    objections: list[str] = field(default_factory=list)

    @property
    def step_tokens(self) -> int:
        return 256 if self.device.type == "cpu" else 2048

    def reaching(self, positions: int) -> Runner:
        return self.fast if self.fast and positions <= self.fast.reach else self.stock

    def describe(self) -> str:
        engine = f"torch ({self.device.type}), with {(self.fast or self.stock).description}."
        return " ".join([engine, *self.objections])


@torch.no_grad()
def load_runners(folder: Path, device: torch.device, *, kernels: bool = True) -> Runners:
    objections: list[str] = []
    if kernels and device.type == "cpu":
        try:
            return _tuned(load_causal_model(folder, device, expand=False))
        except Unsupported as objection:
            objections.append(f"No compiled kernels: {objection}.")
        gc.collect()
    model = load_causal_model(folder, device)
    with refusing("the model"):
        probe = _Probe(model)
    runners = Runners(StockRunner(model), device, objections=objections)
    runners.fast = probe.accept("shared prefixes", lambda: SharedRunner(model, kernels=False), objections)
    return runners


def _tuned(model: Any) -> Runners:
    """The reference expands one matrix at a time, so the whole model never takes more than its quantized size."""
    runners = Runners(StockRunner(model), model.device)
    try:
        expand_on_use(model)
        probe = _Probe(model)
        pack_layers(model)
    except Exception as error:
        raise Unsupported(_cause(error)) from None
    shared = probe.accept("shared prefixes", lambda: SharedRunner(model, kernels=True), runners.objections)
    if shared is None:
        probe.require_agreement(runners.stock)
    elif model.config.model_type in FAMILY:
        runners.fast = probe.accept("fused step", lambda: FusedRunner(shared), runners.objections)
    runners.fast = runners.fast or shared
    return runners


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, Unsupported) else f"it raised {one_line(error, 120)}"


class _Probe:
    """Two prompts in one batch, each with two candidates, and what stock transformers makes of the four texts."""

    def __init__(self, model: Any) -> None:
        chance, size = torch.Generator().manual_seed(0), min(model.config.get_text_config().vocab_size, 1000)
        self._prompts = [torch.randint(size, [length], generator=chance) for length in _PROMPTS]
        self._replies = torch.randint(size, [len(_PROMPTS), _CANDIDATES, _STEPS], generator=chance)
        texts = [
            torch.cat([p, reply]) for p, replies in zip(self._prompts, self._replies, strict=True) for reply in replies
        ]
        ids = pad_sequence(texts, batch_first=True).to(model.device)  # No token looks at the padding after it.
        logits = model(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        ends = torch.stack([logits[row, len(text) - _STEPS - 1 : len(text)] for row, text in enumerate(texts)], 1)
        self._expected = torch.cat([ends[0, ::_CANDIDATES], *ends[1:]]).float()
        self._tolerance = TOLERANCES[model.dtype]

    def accept(self, what: str, build: Callable[[], Kind], objections: list[str]) -> Kind | None:
        try:
            self.require_agreement(runner := build())
        except Exception as error:
            objections.append(f"No {what}: {_cause(error)}.")
            return None
        return runner

    def require_agreement(self, runner: Runner) -> None:
        try:
            logits = self._logits(runner).float()
        except Exception as error:
            raise Unsupported(_cause(error)) from None
        error_size = float(((logits - self._expected).square().mean(1).sqrt() / self._expected.std(1)).max())
        if not error_size <= self._tolerance:
            raise Unsupported(f"its logits are off by {error_size:.1%} of their spread")

    def _logits(self, runner: Runner) -> Tensor:
        memories = [Memory(len(prompt), _CANDIDATES, _STEPS) for prompt in self._prompts]
        for memory in memories:
            runner.allocate(memory)
        prompts, known = [prompt.tolist() for prompt in self._prompts], 5 * runner.shares_prefixes
        if known:
            runner.run([Piece(memory, 0, prompt[:known]) for memory, prompt in zip(memories, prompts, strict=True)])
        logits = [runner.run([Piece(m, known, prompt[known:]) for m, prompt in zip(memories, prompts, strict=True)])]
        for step, tokens in enumerate(self._replies.permute(2, 0, 1).tolist()):
            each = zip(memories, tokens, strict=True)
            logits.append(runner.run([Piece(m, m.prompt_length + step, own, [*range(_CANDIDATES)]) for m, own in each]))
        return torch.cat(logits)
