"""LoRA adapters in memory, and their application to any transformers model, with another one for each request."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear

from tiltyard.errors import PermanentError
from tiltyard.file_names import ADAPTER_CONFIG, ADAPTER_WEIGHT_FILES
from tiltyard_predictor.kernels.lora import MAX_RANK, PackedFactor

_PREFIX = "base_model.model."
_A_SUFFIX = ".lora_A.weight"
_B_SUFFIX = ".lora_B.weight"

Factor = Tensor | PackedFactor


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    factors: Mapping[str, tuple[Factor, Factor]]
    """By layer: A of [rank, inputs], and B of [outputs, rank] with the adapter's scale in it."""
    table: Any = None
    """For the fused step: the kernel's FACTORS of each matrix."""

    @property
    def size_bytes(self) -> int:
        stored = (factor for pair in self.factors.values() for factor in pair)
        return sum((factor.words if isinstance(factor, PackedFactor) else factor).nbytes for factor in stored)


def read_factors(folder: Path, model: Any) -> dict[str, tuple[Tensor, Tensor]]:
    """Reads a stored adapter's A and B for each layer. The kernel checks no bounds, so the shapes are checked here."""
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    scale = config["lora_alpha"] / config["r"]
    tensors = load_file(folder / ADAPTER_WEIGHT_FILES[0])
    layers = dict(model.named_modules())
    adapted = [key.removeprefix(_PREFIX).removesuffix(_A_SUFFIX) for key in tensors if key.endswith(_A_SUFFIX)]
    factors = {}
    for name in adapted:
        a = tensors[_PREFIX + name + _A_SUFFIX].float()
        b = tensors[_PREFIX + name + _B_SUFFIX].float() * scale
        layer_shape = tuple(getattr(layers.get(name), side, None) for side in ("out_features", "in_features"))
        rank = len(a)
        if layer_shape != (len(b), a.shape[1]) or rank != b.shape[1] or rank > MAX_RANK:
            raise PermanentError(f"The engine cannot apply the adapter to {name}. Submit it with `merge: true`.")
        factors[name] = a, b
    return factors


class AdaptedRows(NamedTuple):
    adapter: Adapter
    rows: slice


@contextmanager
def applying(model: Any, spans: Sequence[AdaptedRows]) -> Iterator[None]:
    """While the block runs, the model's layers add each adapter's product to the outputs of its rows."""
    with ExitStack() as hooks:
        for name in {name for span in spans for name in span.adapter.factors}:
            hooks.enter_context(model.get_submodule(name).register_forward_hook(partial(_add_products, name, spans)))
        yield


def _add_products(name: str, spans: Sequence[AdaptedRows], _layer: Any, inputs: tuple[Tensor], out: Tensor) -> Tensor:
    x = inputs[0].flatten(0, -2)  # [rows, inputs]
    sums = out.flatten(0, -2)
    for adapter, rows in spans:
        if factors := adapter.factors.get(name):
            a, b = (_as_matrix(factor, x.dtype) for factor in factors)
            sums[rows] += linear(linear(x[rows], a), b)
    return sums.view(out.shape)


def _as_matrix(factor: Factor, dtype: torch.dtype) -> Tensor:
    return (factor.unpack() if isinstance(factor, PackedFactor) else factor).to(dtype)
