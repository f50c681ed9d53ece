"""Calibrates a model that has been rounded plainly, by overwriting its matrices one layer at a time.

The stock forward pass runs once, on all the text. Before each layer runs, it also runs on the original model's hidden
states, to learn what each matrix should give. Each matrix is then rounded just before its own turn, so that it sees
the errors of all before it. Norms and biases never change, so an adapter applies as it does to the original.
"""

import math
import queue
import re
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import Module

from tiltyard.errors import TransientError
from tiltyard_modeling.loader import choose_device, load_config
from tiltyard_process.failures import one_line
from tiltyard_quantizer.calibrate.progress import Progress
from tiltyard_quantizer.calibrate.rounding import Layout, Rounded, round_matrix
from tiltyard_quantizer.calibrate.text import CalibrationText
from tiltyard_quantizer.calibrate.token_rows import token_rows
from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.quantize.layerwise import ARCHITECTURE_ERRORS, layers_of, loading_by_layer
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.tensors import TORCH_DTYPES, TensorReader, overwrite_tensor

_DEVICE_FAILURE = re.compile("memory|CUDA|CUBLAS|CUSOLVER|could not create a primitive")
"""torch raises these as plain RuntimeErrors."""


class _Matrix(NamedTuple):
    name: str
    """In the checkpoint."""
    module: Any
    layout: Layout


class _ReachedHead(Exception):
    """Its logits would take more memory than all the rest."""


def _stop_at_head(*_hook_arguments: object) -> NoReturn:
    raise _ReachedHead


def _hidden_states(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) else output


class Calibrator:
    """The forward pass has a thread of its own, which waits after each layer for the next `calibrate_layer`."""

    def __init__(
        self, files: ModelFiles, scheme: Scheme, model_info: ModelInfo, text: CalibrationText, device: str
    ) -> None:
        rows = token_rows(files.config_folder, files.tokenizer_folder, text)
        self.tokens = sum(map(len, rows))
        self._device = choose_device(device)
        self._original = TensorReader(files.outputs.keys(), text_only=files.text_only)
        self._quantized = TensorReader(files.outputs.values())
        self._meta_model = MetaModel(load_config(files.config_folder), runnable=True)
        self._remaining = dict(self._find_matrices(scheme, model_info))
        self._progress = Progress(self._device.type, calibrated=0, possible=len(self._remaining))
        self._reports: queue.SimpleQueue[Progress | Exception] = queue.SimpleQueue()
        self._may_go_on = threading.Semaphore(0)
        self._last_output: Any = None
        self._original_output: Any = None
        threading.Thread(target=self._run, args=(rows,), daemon=True).start()

    def calibrate_layer(self) -> Progress:
        self._may_go_on.release()
        report = self._reports.get()
        if isinstance(report, Exception):
            raise report
        return report

    def _find_matrices(self, scheme: Scheme, model_info: ModelInfo) -> Iterator[tuple[Module, _Matrix]]:
        """Experts that transformers stacks, and tensors that it splits or joins, are no layer of their own."""
        for name in scheme.matrices:
            tensor = model_info.tensors[name]
            if tensor.kind != "expert" and self._meta_model.takes_as_stored(name):
                info = self._original.header[name]
                layout = Layout(
                    scheme.group_size or info.shape[1], TORCH_DTYPES[info.dtype], tensor.kind == "transposed"
                )
                module = self._meta_model.model.get_submodule(tensor.parameter.removesuffix(".weight"))
                yield module, _Matrix(name, module, layout)

    def _run(self, rows: list[list[int]]) -> None:
        self._may_go_on.acquire()
        try:
            with suppress(_ReachedHead), _fast_products():
                self._forward(torch.tensor(rows, device=self._device))
            self._reports.put(self._progress._replace(finished=True))
        except Exception as error:
            self._reports.put(self._outcome_of(error))

    def _outcome_of(self, error: Exception) -> Progress | Exception:
        """A failure of the machine must not leave a half-calibrated artifact, which every later run would reuse."""
        if isinstance(error, MemoryError) or _DEVICE_FAILURE.search(str(error)):
            advice = "If it ran out of memory, lower TILTYARD_CALIBRATION_TOKENS"
            return TransientError(f"Calibration failed ({one_line(error)}). {advice}")
        if isinstance(error, ARCHITECTURE_ERRORS):
            return self._progress._replace(finished=True, obstacle=one_line(error))
        return error

    @torch.no_grad()
    def _forward(self, ids: Tensor) -> None:
        model = self._meta_model.model
        for buffer in model.buffers():
            buffer.data = buffer.to(self._device)
        with ExitStack() as hooks:
            if head := model.get_output_embeddings():
                hooks.enter_context(head.register_forward_pre_hook(_stop_at_head))
            hooks.enter_context(loading_by_layer(self._meta_model, self._original.header, self._read))
            for _, layer in layers_of(model):
                if any(module in self._remaining for module in layer.modules()):
                    layer.forward = partial(self._forward_layer, layer, layer.forward)
                    hooks.enter_context(layer.register_forward_hook(self._pause))
            model(ids, use_cache=False)

    def _read(self, name: str) -> Tensor:
        return self._original.read(name).to(self._device)

    def _pause(self, *_hook_arguments: object) -> None:
        self._reports.put(self._progress)
        self._may_go_on.acquire()

    def _forward_layer(self, layer: Module, forward: Any, *arguments: Any, **options: Any) -> Any:
        # Where the model changes its hidden states between layers, the original's start afresh from the quantized.
        follows_on = bool(arguments) and arguments[0] is self._last_output
        original_arguments = (self._original_output, *arguments[1:]) if follows_on else arguments
        matrices = [self._remaining[module] for module in layer.modules() if module in self._remaining]
        with _recording_inputs(matrices) as original_inputs:
            # Some layers add to their input in place.
            copies = [part.clone() if index == 0 else part for index, part in enumerate(original_arguments)]
            self._original_output = _hidden_states(forward(*copies, **options))
        with ExitStack() as hooks:
            for group in _sharing_an_input(matrices, original_inputs):
                hook = partial(self._round_group, group, original_inputs)
                hooks.enter_context(group[0].module.register_forward_pre_hook(hook))
            output = forward(*arguments, **options)
        self._last_output = _hidden_states(output)
        return output

    def _round_group(
        self, group: list[_Matrix], original_inputs: dict[Module, Tensor], module: Module, arguments: tuple[Tensor]
    ) -> None:
        if module not in self._remaining or not arguments[0].numel():
            return  # It has been called before, or it is an expert that got no token.
        inputs = arguments[0].flatten(0, -2)
        original = original_inputs[module].flatten(0, -2)
        for matrix in group:
            del original_inputs[matrix.module]
        if len(inputs) != math.prod(self._original_output.shape[-3:-1]) or len(original) != len(inputs):
            original = inputs  # An expert gets other tokens in each model.
        rounded = round_matrix(torch.cat([matrix.module.weight for matrix in group]), group[0].layout, inputs, original)
        sizes = [len(matrix.module.weight) for matrix in group]
        for matrix, levels, scales in zip(group, rounded.levels.split(sizes), rounded.scales.split(sizes), strict=True):
            self._keep(matrix, Rounded(levels, scales))

    def _keep(self, matrix: _Matrix, rounded: Rounded) -> None:
        overwrite_tensor(self._quantized, f"{matrix.name}_packed", rounded.packed())
        overwrite_tensor(self._quantized, f"{matrix.name}_scale", rounded.scales.to(matrix.layout.scale_dtype))
        matrix.module.weight.data = rounded.weights()
        del self._remaining[matrix.module]
        self._progress = self._progress._replace(calibrated=self._progress.calibrated + 1)


@contextmanager
def _fast_products() -> Iterator[None]:
    """Matrices are multiplied in bfloat16 or TF32 where the device is faster in those. 4 bits err far more."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(precision)


@contextmanager
def _recording_inputs(matrices: list[_Matrix]) -> Iterator[dict[Module, Tensor]]:
    """Yields a dictionary that gets each module's first input, in the order in which they are called."""
    inputs: dict[Module, Tensor] = {}

    def record(module: Module, arguments: tuple[Tensor]) -> None:
        inputs.setdefault(module, arguments[0])

    with ExitStack() as hooks:
        for matrix in matrices:
            hooks.enter_context(matrix.module.register_forward_pre_hook(record))
        yield inputs


def _sharing_an_input(matrices: list[_Matrix], inputs: dict[Module, Tensor]) -> list[list[_Matrix]]:
    """Such matrices, as attention's three are, share a Hessian and are rounded as one."""
    by_module = {matrix.module: matrix for matrix in matrices}
    groups = defaultdict(list)
    for module, tensor in inputs.items():
        matrix = by_module[module]
        groups[matrix.name if matrix.layout.transposed else (id(tensor), matrix.layout)].append(matrix)
    return list(groups.values())
