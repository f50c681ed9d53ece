"""Reads tensors from safetensors files into torch, and writes new files a block at a time.

No file is mapped. Mapped pages stay resident, and Linux refuses torch's mapping of a file that is larger than memory.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

import torch

from tiltyard_artifacts.folder import disk_errors
from tiltyard_quantizer.tensor_files.headers import Header, TensorInfo, encode_header, read_header

TORCH_DTYPES = {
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


class TensorReader:
    """Reads the tensors of one or more files by name.

    The `safetensors` library knows a tensor only by its stored name, and refuses some files that preflight accepts,
    such as one with bytes after its last tensor.
    """

    def __init__(self, paths: Iterable[Path], *, text_only: bool = False) -> None:
        self.header: Header = {}
        self.paths: dict[str, Path] = {}
        for path in paths:
            header = read_header(path, text_only=text_only)
            self.header |= header
            self.paths |= dict.fromkeys(header, path)

    def read(self, name: str) -> torch.Tensor:
        return _read_at_offset(self.paths[name], self.header[name])

    def read_rows(self, name: str, rows: slice) -> torch.Tensor:
        info = self.header[name]
        start, stop, _ = rows.indices(info.shape[0])
        block = TensorInfo(info.dtype, (stop - start, *info.shape[1:]), info.offset + start * info.row_size)
        return _read_at_offset(self.paths[name], block)


def _read_at_offset(path: Path, info: TensorInfo) -> torch.Tensor:
    raw = torch.empty(info.size, dtype=torch.uint8)
    with path.open("rb") as file:
        file.seek(info.offset)
        file.readinto(raw.numpy().data)
    return raw.view(TORCH_DTYPES[info.dtype]).view(info.shape)


def write_tensors(path: Path, header: Header, blocks_of: Callable[[str], Iterable[torch.Tensor]]) -> None:
    """Write a file from each tensor's blocks. The library's `save_file` needs every tensor in memory at once."""
    encoded, layout = encode_header(header)
    with disk_errors(f"write {path.name}"), path.open("wb") as file:
        file.write(encoded)
        for name, info in layout.items():
            for block in blocks_of(name):
                file.write(_bytes_of(block.to(TORCH_DTYPES[info.dtype])))


def overwrite_tensor(files: TensorReader, name: str, tensor: torch.Tensor) -> None:
    """Replace a tensor's bytes in its file with as many others."""
    content = _bytes_of(tensor.cpu())
    assert len(content) == files.header[name].size
    with disk_errors(f"write {files.paths[name].name}"), files.paths[name].open("r+b") as file:
        file.seek(files.header[name].offset)
        file.write(content)


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.contiguous().flatten().view(torch.uint8).numpy().data
