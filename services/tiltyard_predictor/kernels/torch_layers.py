"""Puts the kernels into a transformers model, in place of its linear layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tiltyard_predictor.kernels.matmul import PackedLinear, lossless_bfloat16, pack_floats, pack_integers

HEAD_GROUP_SIZE = 64


class _Bfloat16Embedding(nn.Module):
    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = table

    def forward(self, ids: Tensor) -> Tensor:
        return self.table[ids].float()


class _CompressedLinear(nn.Module):
    """A layer as its artifact stores it. Each use dequantizes it with compressed-tensors' code, and keeps nothing."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.in_features = layer.in_features
        self.bias = layer.bias
        self.scales = layer.weight_scale.data.float()
        self.is_integer = hasattr(layer, "weight_packed")
        self.stored = (layer.weight_packed if self.is_integer else layer.weight).data
        self.bits = layer.quantization_scheme.weights.num_bits

    def forward(self, x: Tensor) -> Tensor:
        from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32

        shape = torch.Size([len(self.stored), self.in_features])
        values = (unpack_from_int32(self.stored, self.bits, shape) if self.is_integer else self.stored).float()
        groups = values.unflatten(1, (self.scales.shape[1], -1))  # [outputs, groups, group size]
        weight = groups.mul(self.scales[:, :, None]).flatten(1)
        return nn.functional.linear(x, weight, self.bias)

    def pack(self) -> PackedLinear:
        if not self.is_integer:  # Every 8-bit float is a bfloat16.
            return pack_floats(self.stored, self.scales, self.bias)
        unsigned = self.stored.view(torch.uint8)
        if self.bits == 4:
            unsigned = torch.stack([unsigned & 0xF, unsigned >> 4], 2).flatten(1)
        signed = (unsigned - 2 ** (self.bits - 1)).view(torch.int8)
        return pack_integers(signed[:, : self.in_features], self.bits, self.scales, self.bias)


def dequantize_on_use(model: Any) -> None:
    """Keeps a model that was loaded compressed from dequantizing all its weights at its first call."""
    if hook := getattr(model, "ct_decompress_hook", None):
        hook.remove()
    _replace_layers(model, lambda layer: _CompressedLinear(layer) if hasattr(layer, "weight_scale") else None)


def pack_layers(model: Any) -> None:
    """Packs a model for the kernels. Quantized layers stay quantized, and others take 16 bits if that loses nothing."""
    _replace_layers(model, _packed_layer)


def rounded_head(weight: Tensor, bias: Tensor | None) -> PackedLinear:
    """An output head in 8 bits. In a small model, the head is a third of the bytes that a decode step reads."""
    values = torch.empty(weight.shape, dtype=torch.int8)
    scales = []
    for rows, rounded in zip(weight.split(1024), values.split(1024), strict=True):
        groups = rows.float().unflatten(1, (-1, HEAD_GROUP_SIZE))
        scales.append(groups.abs().amax(2).clamp(min=1e-30) / 127)
        rounded.copy_((groups / scales[-1][:, :, None]).round().flatten(1))
    return pack_integers(values, 8, torch.cat(scales), bias)


def _packed_layer(layer: Any) -> nn.Module | None:
    if isinstance(layer, _CompressedLinear):
        return layer.pack()
    if type(layer) in (nn.Linear, Conv1D):
        weight = layer.weight.data.T if type(layer) is Conv1D else layer.weight.data
        return pack_floats(weight, None, layer.bias)
    if type(layer) is nn.Embedding:
        table = lossless_bfloat16(layer.weight.data)
        if table is not None:
            return _Bfloat16Embedding(table)
    return None


def _replace_layers(parent: Any, replacement_for: Callable[[Any], nn.Module | None]) -> None:
    """Goes depth first and by name, so that each old layer is freed before the next is built."""
    # `named_children` would list a layer that has two names only once.
    child_names = [name for name, _ in parent.named_modules(remove_duplicate=False) if name and "." not in name]
    for name in child_names:
        replacement = replacement_for(getattr(parent, name))
        if replacement is None:
            _replace_layers(getattr(parent, name), replacement_for)
        else:
            setattr(parent, name, replacement)
