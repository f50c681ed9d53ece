"""Makes plain safetensors shards of what is not: pickled checkpoints, and a base with its adapter."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch

from tiltyard.errors import PermanentError
from tiltyard_quantizer.source.lora import Change, Merge
from tiltyard_quantizer.tensor_files.headers import Entry, read_header
from tiltyard_quantizer.tensor_files.tensors import DTYPES, read_tensor, write_tensors

BLOCK = 8 * 2**20


def unpickle(source: Path, target: Path) -> None:
    """`weights_only` runs no code of the file's."""
    names = {dtype: name for name, dtype in DTYPES.items()}
    try:
        state = torch.load(source, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(source))
        tensors = {name: value.detach() for name, value in state.items() if isinstance(value, torch.Tensor)}
        header = {name: Entry(names[tensor.dtype], tuple(tensor.shape)) for name, tensor in tensors.items()}
    except Exception as error:
        raise PermanentError(
            f"{source.name} is damaged, or holds more than plain tensors, and loading it could run code "
            f"({type(error).__name__}). Save the model as safetensors."
        ) from error
    write_tensors(target, header, lambda name: [tensors[name]])


def merge_shard(source: Path, adapter: Path, merge: Merge, target: Path) -> None:
    base, pieces = read_header(source), read_header(adapter)

    def blocks(name: str) -> Iterator[torch.Tensor]:
        change = merge.changes.get(name, Change(name))
        path, entry = (adapter, pieces[change.replacement]) if change.replacement else (source, base[change.origin])
        if len(entry.shape) < 2:
            yield read_tensor(path, entry)
            return
        a, b = (read_tensor(adapter, pieces[key]).float() for key in change.factors) if change.factors else (None, None)
        step = max(BLOCK // max(entry.row_size, 1), 1)
        for first in range(0, entry.shape[0], step):
            block = read_tensor(path, entry, range(first, min(first + step, entry.shape[0])))
            rows = slice(first, first + step)
            if a is not None and b is not None:  # a: [rank, inputs]; b: [outputs, rank]
                block = block.float() + change.scale * (a.T[rows] @ b.T if change.transposed else b[rows] @ a)
            if change.magnitude:  # DoRA gives each row a length of its own.
                lengths = read_tensor(adapter, pieces[change.magnitude]).float().view(-1, 1)
                block = block * (lengths[rows] / block.norm(dim=1, keepdim=True))
            yield block

    write_tensors(target, merge.applied_to(base), blocks)
