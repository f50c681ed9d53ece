"""Measures what quantizing cost: it compares two models' predictions, with one layer in memory at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from tiltyard.errors import PermanentError, one_line
from tiltyard.records import Damage
from tiltyard_conversations import built_in
from tiltyard_modeling.formatters import as_plain_lines
from tiltyard_modeling.loader import context_length, load_config, load_tokenizer
from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.headers import Header
from tiltyard_quantizer.tensor_files.tensors import TensorReader, open_tensors

MAX_TEXTS = 8
MAX_TOKENS_PER_TEXT = 256

ReadTensor = Callable[[str], torch.Tensor]


def measure_damage(
    config_folder: Path, tokenizer_folder: Path, outputs: dict[Path, Path], scheme: Scheme, max_texts: int
) -> Damage | str:
    """Compare the original shards with the quantized ones. `outputs` maps the first to the second.

    If this architecture cannot be run a layer at a time, the result is the reason.
    """
    with open_tensors(*outputs.keys()) as original, open_tensors(*outputs.values()) as quantized:
        read_dequantized = partial(_dequantize, quantized, scheme)
        try:
            config = load_config(config_folder)
            tokenizer = load_tokenizer(tokenizer_folder)
            return compare_models(config, tokenizer, original.header, original.read, read_dequantized, max_texts)
        except (RuntimeError, LookupError, AttributeError, TypeError) as error:
            return one_line(error)


def _dequantize(quantized: TensorReader, scheme: Scheme, name: str) -> torch.Tensor:
    """Read a tensor of a quantized model as the numbers that it stands for."""
    if name not in scheme.matrices:
        return quantized.read(name)
    if scheme.profile == "fp8":
        levels = quantized.read(name).float()
    else:
        codes = quantized.read(f"{name}_packed").view(torch.uint8)
        if scheme.bits == 4:
            codes = torch.stack([codes & 0xF, codes >> 4], 2)
        zero_point = 2 ** (scheme.bits - 1)
        levels = codes.float() - zero_point
    scales = quantized.read(f"{name}_scale").float()  # [rows, groups]
    return levels.view(*scales.shape, -1).mul_(scales[:, :, None]).flatten(1)


def compare_models(
    config: Any,
    tokenizer: Any,
    header: Header,
    read_original: ReadTensor,
    read_changed: ReadTensor,
    max_texts: int = MAX_TEXTS,
) -> Damage:
    """Run one architecture on built-in text with two sets of weights, and measure how its predictions differ."""
    meta_model = MetaModel(config, runnable=True)
    ids = sample_token_ids(tokenizer, context_length(meta_model.model.config))
    ids = ids[: min(max_texts, text_count_for(meta_model.model.num_parameters()))]
    original = _forward_by_layer(meta_model, header, read_original, ids)  # [texts, tokens, vocabulary]
    changed = _forward_by_layer(meta_model, header, read_changed, ids)
    divergence = sum(_kl_divergence(p, q) for p, q in zip(original, changed, strict=True))
    if not math.isfinite(divergence):
        raise PermanentError("The model's output is not a number on ordinary text. Submit an earlier checkpoint.")
    agreement = float((original.argmax(2) == changed.argmax(2)).float().mean())
    return Damage(kl_divergence=max(divergence / ids.numel(), 0), top1_agreement=agreement, tokens=ids.numel())


def _kl_divergence(p: torch.Tensor, q: torch.Tensor) -> float:
    """Sum KL(p || q) over one text. Both are logits: [tokens, vocabulary]."""
    return float(torch.nn.functional.kl_div(q.log_softmax(1), p.log_softmax(1), reduction="sum", log_target=True))


def text_count_for(num_parameters: int) -> int:
    """A large model reads fewer texts: the work holds up its neighbours, and a few hundred tokens show gross damage."""
    return max(1, min(MAX_TEXTS, round(MAX_TEXTS * 1e9 / num_parameters)))


def sample_token_ids(tokenizer: Any, max_positions: int) -> torch.Tensor:
    """Encode built-in chats as [texts, tokens], cut to one length so that nothing is padded."""
    rows = [tokenizer.encode(as_plain_lines(conversation)) for conversation in built_in("stress")[:MAX_TEXTS]]
    length = min(MAX_TOKENS_PER_TEXT, max_positions, *map(len, rows))
    return torch.tensor([row[:length] for row in rows])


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


@torch.no_grad()
def _forward_by_layer(meta_model: MetaModel, header: Header, read: ReadTensor, ids: torch.Tensor) -> torch.Tensor:
    """Run the stock forward pass, with hooks that load each layer's weights before it runs and drop them after."""
    loader = _WeightLoader(meta_model, header, read)
    remaining = loader.stored_parameters()
    with ExitStack() as hooks:
        for prefix, layer in _layers(meta_model.model):
            in_layer = [name for name in remaining if name.startswith(prefix)]
            remaining = [name for name in remaining if not name.startswith(prefix)]
            hooks.enter_context(layer.register_forward_pre_hook(partial(loader.load, in_layer)))
            hooks.enter_context(layer.register_forward_hook(partial(loader.unload, in_layer)))
        loader.load(remaining)  # The few that belong to no layer.
        logits: torch.Tensor = meta_model.model(ids, use_cache=False).logits
    return logits


def _layers(module: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Yield each repeated block as a whole, and each embedding, norm or head outside them, with its name's prefix."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList) or not list(child.children()):
            yield f"{prefix}{name}.", child
        else:
            yield from _layers(child, f"{prefix}{name}.")
