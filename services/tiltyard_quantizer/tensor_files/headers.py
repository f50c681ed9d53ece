"""The header of a safetensors file: what each tensor is, and where its bytes lie."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tiltyard.errors import PermanentError

if TYPE_CHECKING:  # The process that writes shards starts sooner without it.
    from tiltyard_hub import Snapshot

FLOATS = ("BF16", "F16", "F32")
LARGEST_HEADER = 100 * 2**20
_BYTES = {"F64": 8, "I64": 8, "U64": 8, "F32": 4, "I32": 4, "U32": 4, "BF16": 2, "F16": 2, "I16": 2, "U16": 2}


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    """From the start of the file."""

    @property
    def item_size(self) -> int:
        return _BYTES.get(self.dtype, 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.item_size

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:]) * self.item_size


Header = dict[str, Entry]


def lay_out(tensors: Mapping[str, Entry]) -> tuple[bytes, Header]:
    """The start of a new file, and each tensor's place in it. Wide types come first, so that all are aligned."""
    described: dict[str, object] = {"__metadata__": {"format": "pt"}}
    starts, end = {}, 0
    for name, entry in sorted(tensors.items(), key=lambda item: (-item[1].item_size, item[0])):
        starts[name], end = end, end + entry.size
        described[name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": [starts[name], end]}
    text = json.dumps(described, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    placed = {name: tensors[name]._replace(offset=8 + len(text) + start) for name, start in starts.items()}
    return len(text).to_bytes(8, "little") + text, placed


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        length = _length(file.read(8), path.name, size := path.stat().st_size)
        return _parse(file.read(length), path.name, size)


async def fetch_header(snapshot: "Snapshot", name: str) -> Header:
    """It downloads the header alone."""
    size = snapshot.files[name].size
    length = _length(await snapshot.read_range(name, 0, min(8, size)), name, size)
    return _parse(await snapshot.read_range(name, 8, length), name, size)


def _length(start: bytes, name: str, file_size: int) -> int:
    if start == b"version ":
        raise PermanentError(f"{name} is only a Git LFS pointer. Run `git lfs pull`, and submit again.")
    if not 2 <= (length := int.from_bytes(start, "little")) <= min(LARGEST_HEADER, file_size - 8):
        raise PermanentError(f"{name} is not a safetensors file, or is cut short. Save or upload it again.")
    return length


def _parse(text: bytes, name: str, file_size: int) -> Header:
    header = {}
    try:
        for tensor, facts in json.loads(text).items():
            if tensor != "__metadata__":
                start, end = (8 + len(text) + int(place) for place in facts["data_offsets"])
                header[tensor] = entry = Entry(str(facts["dtype"]), tuple(map(int, facts["shape"])), start)
                if min(start - 8 - len(text), *entry.shape, 0) < 0 or (
                    entry.dtype in _BYTES and end - start != entry.size
                ):
                    raise ValueError(tensor)
                if end > file_size:
                    raise PermanentError(f"{name} is cut short, inside {tensor}. Save or upload it again.")
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise PermanentError(f"{name} has a damaged header. Save or upload it again.") from error
    return header
