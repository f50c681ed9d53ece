"""Streams one shard into its quantized form, on all cores, with only a few blocks of its weights in memory.

Every output's offset is known in advance, so threads read, quantize and write blocks in any order. They read by
offset, which the `safetensors` library does not offer.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np

from tiltyard.errors import PermanentError
from tiltyard_artifacts.folder import disk_errors
from tiltyard_quantizer.quantize.cpu_kernels import DTYPE_CODES, PROFILE_CODES, UInt8Array, all_finite, quantize_block
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.headers import Header, TensorInfo, encode_header, total_size

BLOCK_BYTES = 2**20
MAX_THREADS = 16


@dataclass(frozen=True)
class _Block:
    """A range of bytes within one tensor. A matrix's blocks are whole rows."""

    name: str
    info: TensorInfo
    start: int
    size: int


class ShardWriter:
    def write(self, source: Path, header: Header, scheme: Scheme, target: Path) -> None:
        """Write the tensors of `source` that `header` lists to `target`, quantizing those that the scheme names."""
        encoded_header, layout = encode_header(scheme.output_header(header))
        cores: int = numba.config.NUMBA_DEFAULT_NUM_THREADS  # type: ignore[attr-defined]
        threads = min(cores, MAX_THREADS)
        with (
            disk_errors(f"write {target.name}"),
            source.open("rb") as reader,
            target.open("wb", buffering=0) as writer,
            ThreadPoolExecutor(threads) as pool,
        ):
            if hasattr(os, "posix_fallocate"):  # Faster, and a full disk shows at once.
                os.posix_fallocate(writer.fileno(), 0, len(encoded_header) + total_size(layout))
            _write_at(writer.fileno(), np.frombuffer(encoded_header, np.uint8), 0)
            processor = _BlockProcessor(reader.fileno(), writer.fileno(), scheme, layout)
            list(pool.map(processor.process, _split_into_blocks(header, scheme)))  # A failure cancels the rest.


def _split_into_blocks(header: Header, scheme: Scheme) -> Iterator[_Block]:
    for name in sorted(header, key=lambda name: header[name].offset):
        info = header[name]
        unit = info.row_size if name in scheme.matrices else info.item_size
        step = max(BLOCK_BYTES // unit, 1) * unit
        for start in range(0, info.size, step):
            yield _Block(name, info, start, min(step, info.size - start))


@dataclass
class _BlockProcessor:
    """Reads, quantizes and writes the blocks of one shard."""

    source_fd: int
    target_fd: int
    scheme: Scheme
    layout: Header

    def process(self, block: _Block) -> None:
        raw = np.empty(block.size, np.uint8)
        if os.preadv(self.source_fd, [raw.data], block.info.offset + block.start) != block.size:
            raise PermanentError(f"The file that holds {block.name} changed while it was read. Submit again.")
        if block.name in self.scheme.matrices:
            self._quantize(block, raw)
        else:
            self._copy(block, raw)

    def _copy(self, block: _Block, raw: UInt8Array) -> None:
        _write_at(self.target_fd, raw, self.layout[block.name].offset + block.start)
        dtype = block.info.dtype
        if dtype in DTYPE_CODES and not all_finite(raw.view(np.uint16), DTYPE_CODES[dtype]):
            raise _not_finite_error(block.name)

    def _quantize(self, block: _Block, raw: UInt8Array) -> None:
        info = block.info
        first_row = block.start // info.row_size
        rows = block.size // info.row_size
        outputs = [self.layout[name] for name in self.scheme.output_tensors(block.name, info)]
        values_info, scales_info, *shape_infos = outputs  # Only a packed matrix stores its shape.

        weights = raw.view(np.uint16).reshape(rows, -1)
        values = np.empty((rows, values_info.row_size), np.uint8)
        scales = np.empty((rows, scales_info.shape[1]), np.float32)
        finite = quantize_block(weights, DTYPE_CODES[info.dtype], PROFILE_CODES[self.scheme.profile], values, scales)
        if not finite:
            raise _not_finite_error(block.name)

        _write_at(self.target_fd, values, values_info.offset + first_row * values_info.row_size)
        _write_at(self.target_fd, _cast_scales(scales, info), scales_info.offset + first_row * scales_info.row_size)
        if shape_infos and first_row == 0:
            _write_at(self.target_fd, np.array(info.shape, np.int64), shape_infos[0].offset)


def _cast_scales(scales: np.ndarray, weights: TensorInfo) -> np.ndarray:
    """Give float32 scales the type of their weights. NumPy has no bfloat16, which is the upper half of a float32."""
    if weights.dtype == "BF16":
        return scales.view(np.uint16)[:, 1::2].copy()
    return scales.astype(f"f{weights.item_size}")


def _write_at(fd: int, array: np.ndarray, offset: int) -> None:
    remaining = array.reshape(-1).view(np.uint8).data
    while remaining:
        written = os.pwrite(fd, remaining, offset)
        remaining = remaining[written:]
        offset += written


def _not_finite_error(name: str) -> PermanentError:
    return PermanentError(f"{name} has NaN or infinite weights. Submit an earlier checkpoint.")
