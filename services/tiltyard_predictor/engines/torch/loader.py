"""Loads a model, and picks the fastest model runner whose logits agree with those of stock transformers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from tiltyard_modeling.loader import compute_dtype, load_causal_model, translate_load_errors
from tiltyard_predictor.engines.torch.adapters import Adapter, read_factors
from tiltyard_predictor.engines.torch.logits_check import LogitsCheck
from tiltyard_predictor.engines.torch.runners.fused import FUSED_MODEL_TYPES, FusedRunner
from tiltyard_predictor.engines.torch.runners.interface import ModelRunner, Unsupported
from tiltyard_predictor.engines.torch.runners.shared_prefix import SharedPrefixRunner
from tiltyard_predictor.engines.torch.runners.stock import StockRunner
from tiltyard_predictor.kernels.torch_layers import HEAD_GROUP_SIZE, dequantize_on_use, pack_layers, rounded_head
from tiltyard_process.failures import one_line

MIN_ROUNDED_VOCABULARY = 8192
"""A smaller head takes too little of a step to be worth any error."""


@dataclass
class ModelRunners:
    """A model's stock runner, and the fastest other one that passed the check, if any did."""

    stock: StockRunner
    device: torch.device
    fast: ModelRunner | None = None
    fallback_reasons: list[str] = field(default_factory=list)
    """A sentence for each faster path that was not taken."""

    @property
    def step_tokens(self) -> int:
        return 256 if self.device.type == "cpu" else 2048

    def for_positions(self, positions: int) -> ModelRunner:
        """Picks the runner for a request whose prompt and reply take up to so many positions."""
        if self.fast and positions <= self.fast.max_positions:
            return self.fast
        return self.stock

    def load_adapter(self, name: str, folder: Path) -> Adapter:
        model = self.stock.model
        factors = read_factors(folder, model)
        if isinstance(self.fast, FusedRunner):
            return self.fast.pack_adapter(name, factors)
        dtype = compute_dtype(self.device)
        moved = {layer: (a.to(self.device, dtype), b.to(self.device, dtype)) for layer, (a, b) in factors.items()}
        return Adapter(name, moved)

    def describe(self) -> str:
        runner = self.fast or self.stock
        return " ".join([f"torch ({self.device.type}), with {runner.description}.", *self.fallback_reasons])


@torch.no_grad()
def load_runners(folder: Path, device: torch.device, *, kernels: bool = True) -> ModelRunners:
    reasons: list[str] = []
    if kernels and device.type == "cpu":
        compressed = load_causal_model(folder, device, dequantize=False)
        with _noting_failure("compiled kernels", reasons):
            return _runners_with_kernels(compressed)
        del compressed
        gc.collect()
    model = load_causal_model(folder, device)
    with translate_load_errors("the model"):
        check = LogitsCheck(model)
    runners = ModelRunners(StockRunner(model), device, fallback_reasons=reasons)
    with _noting_failure("shared prefixes", reasons):
        runners.fast = check.passed(SharedPrefixRunner(model, kernels=False))
    return runners


def _runners_with_kernels(model: Any) -> ModelRunners:
    """The reference dequantizes one matrix at a time, so the whole model never takes more than its quantized size."""
    runners = ModelRunners(StockRunner(model), model.device)
    dequantize_on_use(model)
    _round_large_head(model)
    check = LogitsCheck(model)
    pack_layers(model)
    with _noting_failure("shared prefixes", runners.fallback_reasons):
        runners.fast = check.passed(SharedPrefixRunner(model, kernels=True))
    if runners.fast is None:
        check.passed(runners.stock)
    elif model.config.model_type in FUSED_MODEL_TYPES:
        with _noting_failure("fused step", runners.fallback_reasons):
            runners.fast = check.passed(FusedRunner(model))
    return runners


def _round_large_head(model: Any) -> None:
    """Only a quantized model's head is rounded, so the profile `none` stays exact."""
    head = model.get_output_embeddings()
    if type(head) is not torch.nn.Linear or not getattr(model.config, "quantization_config", None):
        return
    if head.out_features >= MIN_ROUNDED_VOCABULARY and head.in_features % HEAD_GROUP_SIZE == 0:
        model.set_output_embeddings(rounded_head(head.weight.data, head.bias))


@contextmanager
def _noting_failure(faster_path: str, reasons: list[str]) -> Iterator[None]:
    """An error ends only the block, and becomes the reason why that path was not taken."""
    try:
        yield
    except Unsupported as error:
        reasons.append(f"No {faster_path}: {error}.")
    except Exception as error:
        reasons.append(f"No {faster_path}: it raised {one_line(error, 120)}.")
