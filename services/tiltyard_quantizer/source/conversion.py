"""Converts a pickled checkpoint, or a base and its adapter, into plain safetensors shards."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch

from tiltyard.errors import PermanentError
from tiltyard_quantizer.source.lora import MergePlan, TensorUpdate
from tiltyard_quantizer.tensor_files.headers import TensorInfo
from tiltyard_quantizer.tensor_files.tensors import TORCH_DTYPES, TensorReader, write_tensors

MERGE_BLOCK_BYTES = 8 * 2**20


def unpickle(source: Path, target: Path) -> None:
    """Rewrite a pickled checkpoint as safetensors. With `weights_only`, none of the file's code runs."""
    dtype_names = {dtype: name for name, dtype in TORCH_DTYPES.items()}
    try:
        state = torch.load(source, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(source))
        tensors = {name: value.detach() for name, value in state.items() if isinstance(value, torch.Tensor)}
        header = {name: TensorInfo(dtype_names[tensor.dtype], tuple(tensor.shape)) for name, tensor in tensors.items()}
    except Exception as error:
        raise PermanentError(
            f"{source.name} is damaged, or holds more than plain tensors, and loading it could run code "
            f"({type(error).__name__}). Save the model as safetensors."
        ) from error
    write_tensors(target, header, lambda name: [tensors[name]])


def merge_shard(shard: Path, adapter_file: Path, plan: MergePlan, target: Path) -> None:
    """Write one shard of the base with the adapter merged in, a block of rows at a time."""
    base = TensorReader([shard], text_only=plan.text_only)
    adapter = TensorReader([adapter_file])

    def blocks_of(name: str) -> Iterator[torch.Tensor]:
        update = plan.updates.get(name) or TensorUpdate(name, base.header[name].shape)
        return _merged_blocks(update, base, adapter)

    write_tensors(target, plan.merged_header(base.header), blocks_of)


def _merged_blocks(update: TensorUpdate, base: TensorReader, adapter: TensorReader) -> Iterator[torch.Tensor]:
    reader = adapter if update.replacement else base
    name = update.replacement or update.base_tensor
    info = reader.header[name]
    if len(info.shape) < 2:
        yield reader.read(name)
        return
    if update.factors:
        a, b = (adapter.read(factor).float() for factor in update.factors)  # [rank, inputs], [outputs, rank]
    if update.magnitude:
        magnitudes = adapter.read(update.magnitude).float().view(-1, 1)  # [rows, 1]
    for rows in _row_blocks(info):
        block = reader.read_rows(name, rows)
        if update.factors:
            block = block.float() + update.scale * _low_rank_product(a, b, rows, update.transposed)
        if update.magnitude:  # DoRA gives each row a length of its own.
            block = block * (magnitudes[rows] / block.norm(dim=1, keepdim=True))
        yield block


def _row_blocks(info: TensorInfo) -> Iterator[slice]:
    rows_per_block = max(MERGE_BLOCK_BYTES // max(info.row_size, 1), 1)
    for start in range(0, info.shape[0], rows_per_block):
        yield slice(start, start + rows_per_block)


def _low_rank_product(a: torch.Tensor, b: torch.Tensor, rows: slice, transposed: bool) -> torch.Tensor:
    """Compute some rows of `b @ a`, or of its transpose."""
    return a.T[rows] @ b.T if transposed else b[rows] @ a
