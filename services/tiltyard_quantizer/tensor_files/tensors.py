"""Reads tensors of a safetensors file into torch, without mapping the file, and writes new files a block at a time."""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from tiltyard.errors import TransientError
from tiltyard_quantizer.tensor_files.headers import Entry, Header, lay_out

DTYPES = {
    "BF16": torch.bfloat16,
    "F16": torch.float16,
    "F32": torch.float32,
    "F64": torch.float64,
    "F8_E4M3": torch.float8_e4m3fn,
    "I8": torch.int8,
    "U8": torch.uint8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "BOOL": torch.bool,
}


def read_tensor(path: Path, entry: Entry, rows: range | None = None) -> torch.Tensor:
    if rows is not None:
        entry = Entry(entry.dtype, (len(rows), *entry.shape[1:]), entry.offset + rows.start * entry.row_size)
    raw = torch.empty(entry.size, dtype=torch.uint8)
    with path.open("rb") as file:
        file.seek(entry.offset)
        file.readinto(raw.numpy().data)
    return raw.view(DTYPES[entry.dtype]).view(entry.shape)


def write_tensors(path: Path, header: Header, blocks_of: Callable[[str], Iterable[torch.Tensor]]) -> None:
    start, placed = lay_out(header)
    try:
        with path.open("wb") as file:
            file.write(start)
            for name, entry in placed.items():
                for block in blocks_of(name):
                    file.write(block.to(DTYPES[entry.dtype]).contiguous().flatten().view(torch.uint8).numpy().data)
    except OSError as error:
        raise TransientError(f"Cannot write {path.name}: {error.strerror}") from error
