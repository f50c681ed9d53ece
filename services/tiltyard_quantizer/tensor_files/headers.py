"""The header of a safetensors file: what each tensor is, and where its bytes lie.

The `safetensors` library cannot stand in here. It needs the whole file, while preflight has only the start of a remote
one. It does not give the offsets that the shard writer needs, and its errors do not tell a submitter what to do.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tiltyard.errors import PermanentError
from tiltyard_process.json_limits import has_more_values_than
from tiltyard_quantizer.tensor_files.names import in_text_model, without_wrappers

FLOAT_DTYPES = ("BF16", "F16", "F32")
MAX_HEADER_BYTES = 100 * 2**20
MAX_HEADER_VALUES = 2_000_000
"""A tensor takes about nine."""
_MAX_DIMENSIONS = 16
_MIN_HEADER_BYTES = len("{}")
_PREFIX_BYTES = 8
"""A file starts with the length of its header, as a little-endian integer of this size."""
_ALIGNMENT = 8
_ITEM_SIZES = {"F64": 8, "I64": 8, "U64": 8, "F32": 4, "I32": 4, "U32": 4, "BF16": 2, "F16": 2, "I16": 2, "U16": 2}


class TensorInfo(NamedTuple):
    """One tensor of a header. All sizes are in bytes."""

    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    """Counted from the start of the file."""

    @property
    def item_size(self) -> int:
        return _ITEM_SIZES.get(self.dtype, 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.item_size

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:]) * self.item_size


Header = dict[str, TensorInfo]


def total_size(header: Header) -> int:
    return sum(info.size for info in header.values())


def encode_header(tensors: Mapping[str, TensorInfo]) -> tuple[bytes, Header]:
    """Lay out a new file, and return its first bytes and the tensors with their offsets.

    Wide types come first, so that every tensor is aligned.
    """
    fields: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts = {}
    position = 0
    for name in sorted(tensors, key=lambda name: (-tensors[name].item_size, name)):
        info = tensors[name]
        starts[name] = position
        fields[name] = {"dtype": info.dtype, "shape": info.shape, "data_offsets": [position, position + info.size]}
        position += info.size
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    encoded = len(text).to_bytes(_PREFIX_BYTES, "little") + text
    layout = {name: tensors[name]._replace(offset=len(encoded) + start) for name, start in starts.items()}
    return encoded, layout


def of_text_model(header: Header) -> Header:
    return {in_text_model(name): info for name, info in header.items()}


def read_header(path: Path, *, text_only: bool = False) -> Header:
    """Its names are without wrappers. With `text_only` they are those of a multimodal checkpoint's text model."""
    with path.open("rb") as file:
        file_size = path.stat().st_size
        length = _header_length(file.read(_PREFIX_BYTES), path.name, file_size)
        header = _parse_header(file.read(length), path.name, file_size)
    return of_text_model(header) if text_only else header


async def fetch_header(
    read_range: Callable[[str, int, int], Awaitable[bytes]], file_name: str, file_size: int
) -> Header:
    """Read a file's header without downloading its tensors."""
    prefix = await read_range(file_name, 0, _PREFIX_BYTES) if file_size >= _PREFIX_BYTES else b""
    length = _header_length(prefix, file_name, file_size)
    text = await read_range(file_name, _PREFIX_BYTES, length)
    return await asyncio.to_thread(_parse_header, text, file_name, file_size)


def _header_length(prefix: bytes, file_name: str, file_size: int) -> int:
    if prefix == b"version ":
        raise PermanentError(f"{file_name} is only a Git LFS pointer. Run `git lfs pull`, and submit again.")
    length = int.from_bytes(prefix, "little")
    if not _MIN_HEADER_BYTES <= length <= min(MAX_HEADER_BYTES, file_size - _PREFIX_BYTES):
        raise PermanentError(f"{file_name} is not a safetensors file, or is cut short. Save or upload it again.")
    return length


def _parse_header(text: bytes, file_name: str, file_size: int) -> Header:
    if has_more_values_than(MAX_HEADER_VALUES, text):
        raise PermanentError(f"{file_name} has over {MAX_HEADER_VALUES:,} values in its header. Save smaller shards.")
    data_start = _PREFIX_BYTES + len(text)
    header = {}
    try:
        for name, fields in json.loads(text.decode()).items():
            if name == "__metadata__":
                continue
            header[name], end = _parse_tensor(name, fields, data_start)
            if end > file_size:
                raise PermanentError(f"{file_name} is cut short, inside {name}. Save or upload it again.")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise PermanentError(f"{file_name} has a damaged header. Save or upload it again.") from error
    unwrapped = {without_wrappers(name): info for name, info in header.items()}
    return unwrapped if len(unwrapped) == len(header) else header  # Two copies of a model must not be mixed.


def _parse_tensor(name: str, fields: Any, data_start: int) -> tuple[TensorInfo, int]:
    """Check one tensor's fields, and return it with the offset at which the header says that it ends."""
    if len(fields["shape"]) > _MAX_DIMENSIONS:
        raise ValueError(name)
    start, end = (data_start + int(offset) for offset in fields["data_offsets"])
    info = TensorInfo(str(fields["dtype"]), tuple(map(int, fields["shape"])), start)
    is_negative = start < data_start or any(length < 0 for length in info.shape)
    has_wrong_size = info.dtype in _ITEM_SIZES and end - start != info.size
    if is_negative or has_wrong_size:
        raise ValueError(name)
    return info, end
