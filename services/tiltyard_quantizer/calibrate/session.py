"""Drives a calibration in the torch worker. It takes a turn for each layer, so that other submissions get theirs."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

from tiltyard_process.progress import LogCallback
from tiltyard_process.rpc_client import LazyRemoteObject, UnimportedClass
from tiltyard_quantizer.calibrate.text import CalibrationText
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme

if TYPE_CHECKING:
    from tiltyard_quantizer.torch_worker import TorchWorker
else:
    TorchWorker = UnimportedClass("tiltyard_quantizer.torch_worker", "TorchWorker")

PROGRESS_LINES = 5


async def calibrate(
    worker: LazyRemoteObject[TorchWorker],
    text: CalibrationText,
    files: ModelFiles,
    scheme: Scheme,
    model_info: ModelInfo,
    *,
    device: str,
    take_turn: Callable[[], AbstractAsyncContextManager[None]],
    log: LogCallback,
) -> list[str]:
    """Returns what was done, in lines for the artifact's report."""
    tokens = await worker.call(TorchWorker.start_calibration, files, scheme, model_info, text, device)
    await log(f"Calibrating on {tokens:,} tokens of {text.describe()}, a layer at a time.")
    lines_logged = 0
    while True:
        async with take_turn():
            progress = await worker.call(TorchWorker.calibrate_layer)
        if progress.finished:
            break
        lines_due = progress.calibrated * PROGRESS_LINES // progress.possible
        if lines_logged < lines_due < PROGRESS_LINES:
            lines_logged = lines_due
            await log(f"Calibrated {progress.calibrated} of {progress.possible} matrices.")
    summary = (
        f"{progress.calibrated} matrices were calibrated on {tokens:,} tokens of {text.describe()} ({progress.device})."
    )
    shortfall = progress.describe_shortfall(len(scheme.matrices))
    return [summary, shortfall] if shortfall else [summary]
