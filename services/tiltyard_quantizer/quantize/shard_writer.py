"""Streams one shard into its quantized form, on all cores, in memory that does not depend on the model.

Every output's place is known in advance, so threads read, quantize and write blocks in any order.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tiltyard.errors import PermanentError, TransientError
from tiltyard_quantizer.quantize import cpu_kernels
from tiltyard_quantizer.quantize.kernel_interface import DTYPES, PROFILES, Bytes, Kernel
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.headers import Entry, Header, lay_out

CPU_BLOCK = 2**20
GPU_BLOCK = 16 * 2**20
MOST_THREADS = 16


@dataclass(frozen=True)
class _Block:
    name: str
    entry: Entry
    start: int
    size: int
    """Both in bytes, within the tensor. A matrix's blocks are whole rows."""


class ShardWriter:
    def __init__(self, device: str) -> None:
        self._kernel: Kernel = cpu_kernels.quantize_block
        self._block_size = CPU_BLOCK
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._threads = min(cores, MOST_THREADS)
        if device == "cuda" or (device == "auto" and shutil.which("nvidia-smi")):  # Asking torch takes seconds.
            from tiltyard_modeling.loader import choose_device
            from tiltyard_quantizer.quantize import torch_kernels

            if (chosen := choose_device(device)).type == "cuda":
                self._kernel, self._block_size, self._threads = (
                    partial(torch_kernels.quantize_block, chosen),
                    GPU_BLOCK,
                    4,
                )

    def write(self, source: Path, header: Header, scheme: Scheme, target: Path) -> None:
        """`header` has the tensors of `source` that are wanted."""
        start, placed = lay_out(
            {n: e for name, entry in header.items() for n, e in scheme.stored_as(name, entry).items()}
        )
        try:
            with (
                source.open("rb") as reader,
                target.open("wb", buffering=0) as writer,
                ThreadPoolExecutor(self._threads) as pool,
            ):
                job = _Job(reader.fileno(), writer.fileno(), scheme, placed, self._kernel, self._blocks(header, scheme))
                if hasattr(os, "posix_fallocate"):  # Faster, and a full disk shows at once.
                    os.posix_fallocate(writer.fileno(), 0, len(start) + sum(entry.size for entry in placed.values()))
                job.put(np.frombuffer(start, np.uint8), 0)
                for worker in [pool.submit(job.work) for _ in range(self._threads)]:
                    worker.result()
        except OSError as error:
            raise TransientError(f"Cannot write {target.name}: {error.strerror}") from error

    def _blocks(self, header: Header, scheme: Scheme) -> Iterator[_Block]:
        for name, entry in sorted(header.items(), key=lambda item: item[1].offset):
            unit = entry.row_size if name in scheme.matrices else entry.item_size
            step = max(self._block_size // unit, 1) * unit
            yield from (
                _Block(name, entry, start, min(step, entry.size - start)) for start in range(0, entry.size, step)
            )


class _Job:
    def __init__(
        self, reader: int, writer: int, scheme: Scheme, placed: Header, kernel: Kernel, blocks: Iterator[_Block]
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._scheme = scheme
        self._placed = placed
        self._kernel = kernel
        self._blocks = blocks
        self._taking = threading.Lock()

    def work(self) -> None:
        buffer = np.empty(0, np.uint8)
        try:
            while block := self._take():
                if len(buffer) < 2 * block.size:
                    buffer = np.empty(2 * block.size, np.uint8)
                raw = buffer[: block.size]
                if os.preadv(self._reader, [raw.data], block.entry.offset + block.start) != block.size:
                    raise PermanentError(f"The file that holds {block.name} changed while it was read. Submit again.")
                finite = (
                    self._quantize(block, raw, buffer[block.size :])
                    if block.name in self._scheme.matrices
                    else self._copy(block, raw)
                )
                if not finite:
                    raise PermanentError(f"{block.name} has NaN or infinite weights. Submit an earlier checkpoint.")
        finally:
            self._blocks = iter(())  # After a failure, the other threads stop too.

    def put(self, values: np.ndarray, offset: int) -> None:
        rest = values.reshape(-1).view(np.uint8).data
        while rest:
            written = os.pwrite(self._writer, rest, offset)
            rest, offset = rest[written:], offset + written

    def _take(self) -> _Block | None:
        with self._taking:
            return next(self._blocks, None)

    def _copy(self, block: _Block, raw: Bytes) -> bool:
        self.put(raw, self._placed[block.name].offset + block.start)
        return block.entry.dtype not in DTYPES or cpu_kernels.all_finite(raw.view(np.uint16), DTYPES[block.entry.dtype])

    def _quantize(self, block: _Block, raw: Bytes, spare: Bytes) -> bool:
        entry = block.entry
        first, rows = block.start // entry.row_size, block.size // entry.row_size
        values, scale, *shape = (self._placed[name] for name in self._scheme.stored_as(block.name, entry))
        out, scales = spare[: rows * values.row_size].reshape(rows, -1), np.empty((rows, scale.shape[1]), np.float32)
        if not self._kernel(
            raw.view(np.uint16).reshape(rows, -1), DTYPES[entry.dtype], PROFILES[self._scheme.profile], out, scales
        ):
            return False
        stored = (
            scales.view(np.uint16)[:, 1::2].copy() if entry.dtype == "BF16" else scales.astype(f"f{entry.item_size}")
        )
        self.put(out, values.offset + first * values.row_size)
        self.put(stored, scale.offset + first * scale.row_size)
        if shape and first == 0:
            self.put(np.array(entry.shape, np.int64), shape[0].offset)
        return True
