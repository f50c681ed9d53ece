"""Puts the kernels into a transformers model, in place of its linear layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tiltyard_kernels.matmul import Matrix, as_halves, pack_floats, pack_integers


class PackedLinear(nn.Module):
    def __init__(self, matrix: Matrix, in_features: int) -> None:
        super().__init__()
        self.matrix = matrix
        self.in_features, self.out_features = in_features, matrix.outputs

    def forward(self, x: Tensor) -> Tensor:
        return self.matrix.times(x.reshape(-1, self.in_features)).reshape(*x.shape[:-1], self.out_features)


class _HalfEmbedding(nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = table

    def forward(self, ids: Tensor) -> Tensor:
        return self.table[ids].float()


class _Compressed(nn.Module):
    """A layer as its artifact stores it. Each use expands it with compressed-tensors' own code, and keeps nothing."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.in_features, self.bias, self.scales = layer.in_features, layer.bias, layer.weight_scale.data.float()
        self.packed = hasattr(layer, "weight_packed")
        self.stored = (layer.weight_packed if self.packed else layer.weight).data
        self.bits = layer.quantization_scheme.weights.num_bits

    def forward(self, x: Tensor) -> Tensor:
        from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

        shape = torch.Size([len(self.stored), self.in_features])
        values = (unpack_from_int32(self.stored, self.bits, shape) if self.packed else self.stored).float()
        weight = values.unflatten(1, (self.scales.shape[1], -1)).mul(self.scales[:, :, None]).flatten(1)
        return nn.functional.linear(x, weight, self.bias)

    def matrix(self) -> Matrix:
        if not self.packed:  # Every 8-bit float is a bfloat16.
            return pack_floats(self.stored, self.scales, self.bias)
        codes = self.stored.view(torch.uint8)
        if self.bits == 4:
            codes = torch.stack([codes & 15, codes >> 4], 2).flatten(1)
        return pack_integers((codes - 2 ** (self.bits - 1)).view(torch.int8), self.bits, self.scales, self.bias)


def expand_on_use(model: Any) -> None:
    """Keeps a model that was loaded compressed from expanding all its weights at its first call."""
    if hook := getattr(model, "ct_decompress_hook", None):
        hook.remove()
    _replace(model, lambda layer: _Compressed(layer) if hasattr(layer, "weight_scale") else None)


def pack_layers(model: Any) -> None:
    """Quantized layers stay quantized. Other weights take 16 bits where that loses nothing."""
    _replace(model, _packed)


def _packed(layer: Any) -> nn.Module | None:
    if isinstance(layer, _Compressed):
        return PackedLinear(layer.matrix(), layer.in_features)
    if type(layer) in (nn.Linear, Conv1D):
        weight = layer.weight.data.T if type(layer) is Conv1D else layer.weight.data
        return PackedLinear(pack_floats(weight, None, layer.bias), weight.shape[1])
    if type(layer) is nn.Embedding and (halves := as_halves(layer.weight.data)) is not None:
        return _HalfEmbedding(halves)
    return None


def _replace(parent: Any, replacement: Callable[[Any], nn.Module | None]) -> None:
    """Depth first and by name, so that each old layer is freed before the next is built."""
    for name in list(parent._modules):
        if getattr(parent, name) is None:
            continue
        if (new := replacement(getattr(parent, name))) is None:
            _replace(getattr(parent, name), replacement)
        else:
            setattr(parent, name, new)
