"""Runs a model's stock forward pass with one layer's weights in memory at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch

from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.tensor_files.headers import Header

ARCHITECTURE_ERRORS = (RuntimeError, LookupError, AttributeError, TypeError)
"""What a model raises whose code needs more than one layer's weights at a time."""

ReadTensor = Callable[[str], torch.Tensor]


@contextmanager
def loading_by_layer(meta_model: MetaModel, header: Header, read: ReadTensor) -> Iterator[None]:
    """While the block runs, hooks load each layer's weights before it runs, and drop them after."""
    placeholders = meta_model.state
    groups = meta_model.group_by_parameter(header)
    # The group that makes each parameter, and its name among the results, since a fused tensor makes several.
    # They go by identity, since tied parameters are one object.
    origins = {
        id(placeholders[result]): (group, result)
        for group, names in groups.items()
        for result in meta_model.assemble_shapes(group, names, header)
    }

    def load(names: list[str], *_hook_arguments: object) -> None:
        for name in names:
            group, result = (name, name) if name in groups else origins[id(placeholders[name])]
            _assign(meta_model, name, meta_model.assemble(group, {one: read(one) for one in groups[group]})[result])

    def unload(names: list[str], *_hook_arguments: object) -> None:
        for name in names:
            _assign(meta_model, name, placeholders[name])

    remaining = [name for name, tensor in placeholders.items() if id(tensor) in origins]
    with ExitStack() as hooks:
        for prefix, layer in layers_of(meta_model.model):
            in_layer = [name for name in remaining if name.startswith(prefix)]
            remaining = [name for name in remaining if not name.startswith(prefix)]
            hooks.enter_context(layer.register_forward_pre_hook(partial(load, in_layer)))
            hooks.enter_context(layer.register_forward_hook(partial(unload, in_layer)))
        load(remaining)  # The few that belong to no layer.
        yield


def _assign(meta_model: MetaModel, name: str, tensor: torch.Tensor) -> None:
    placeholder = meta_model.state[name]
    tensor = tensor.to(placeholder.dtype)
    if isinstance(placeholder, torch.nn.Parameter):  # The rest are buffers.
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    module_name, _, attribute = name.rpartition(".")
    setattr(meta_model.model.get_submodule(module_name), attribute, tensor)


def layers_of(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield each repeated block as a whole, and each embedding, norm or head outside them, with its name's prefix."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList) or not list(child.children()):
            yield f"{prefix}{name}.", child
        else:
            yield from layers_of(child, f"{prefix}{name}.")
