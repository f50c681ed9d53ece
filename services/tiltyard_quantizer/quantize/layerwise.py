"""Runs a model's stock forward pass with one layer's weights in memory at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch

from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.tensor_files.headers import Header

ARCHITECTURE_ERRORS = (RuntimeError, LookupError, AttributeError, TypeError)
"""What a model raises whose code needs more than one layer's weights at a time."""

ReadTensor = Callable[[str], torch.Tensor]


class _Origin(NamedTuple):
    """Where a parameter comes from: the group of tensors to assemble, and which of the results to take."""

    group: str
    result: str


class _WeightLoader:
    """Fills a meta model's parameters from a checkpoint, and empties them again."""

    def __init__(self, meta_model: MetaModel, header: Header, read: ReadTensor) -> None:
        self._meta_model = meta_model
        self._read = read
        self._groups = meta_model.group_by_parameter(header)
        # By identity, since tied parameters are one object. A fused tensor makes several parameters.
        self._origins = {
            id(meta_model.state[result]): _Origin(group, result)
            for group, names in self._groups.items()
            for result in meta_model.assemble_shapes(group, names, header)
        }

    def stored_parameters(self) -> list[str]:
        return [name for name, tensor in self._meta_model.state.items() if id(tensor) in self._origins]

    def load(self, names: list[str], *_hook_arguments: object) -> None:
        for name in names:
            self._assign(name, self._read_parameter(name))

    def unload(self, names: list[str], *_hook_arguments: object) -> None:
        for name in names:
            self._assign(name, self._meta_model.state[name])

    def _read_parameter(self, name: str) -> torch.Tensor:
        placeholder = self._meta_model.state[name]
        origin = _Origin(name, name) if name in self._groups else self._origins[id(placeholder)]
        tensors = {stored: self._read(stored) for stored in self._groups[origin.group]}
        return self._meta_model.assemble(origin.group, tensors)[origin.result].to(placeholder.dtype)

    def _assign(self, name: str, tensor: torch.Tensor) -> None:
        if isinstance(self._meta_model.state[name], torch.nn.Parameter):  # The rest are buffers.
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        module_name, _, attribute = name.rpartition(".")
        setattr(self._meta_model.model.get_submodule(module_name), attribute, tensor)


@contextmanager
def loading_by_layer(meta_model: MetaModel, header: Header, read: ReadTensor) -> Iterator[None]:
    """While the block runs, hooks load each layer's weights before it runs, and drop them after."""
    loader = _WeightLoader(meta_model, header, read)
    remaining = loader.stored_parameters()
    with ExitStack() as hooks:
        for prefix, layer in layers_of(meta_model.model):
            in_layer = [name for name in remaining if name.startswith(prefix)]
            remaining = [name for name in remaining if not name.startswith(prefix)]
            hooks.enter_context(layer.register_forward_pre_hook(partial(loader.load, in_layer)))
            hooks.enter_context(layer.register_forward_hook(partial(loader.unload, in_layer)))
        loader.load(remaining)  # The few that belong to no layer.
        yield


def layers_of(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield each repeated block as a whole, and each embedding, norm or head outside them, with its name's prefix."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList) or not list(child.children()):
            yield f"{prefix}{name}.", child
        else:
            yield from layers_of(child, f"{prefix}{name}.")
