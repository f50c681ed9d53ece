"""What quantizing cost: the two models' predictions on built-in text, with one layer in memory at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tiltyard.errors import PermanentError, one_line
from tiltyard.records import Damage
from tiltyard_conversations import built_in
from tiltyard_modeling.chat_templates import as_plain_lines
from tiltyard_modeling.loader import context_length, load_config, load_tokenizer
from tiltyard_quantizer.preflight.meta_model import Skeleton
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.headers import Header, read_header
from tiltyard_quantizer.tensor_files.tensors import read_tensor

TEXTS, LENGTH = 8, 256

Read = Callable[[str], torch.Tensor]


class Shards:
    def __init__(self, paths: list[Path]) -> None:
        self.places = {name: (path, entry) for path in paths for name, entry in read_header(path).items()}
        self.header = {name: entry for name, (_, entry) in self.places.items()}

    def read(self, name: str) -> torch.Tensor:
        return read_tensor(*self.places[name])

    def expand(self, scheme: Scheme, name: str) -> torch.Tensor:
        """A tensor of a quantized model, as the numbers that it stands for."""
        if name not in scheme.matrices:
            return self.read(name)
        if scheme.profile == "fp8":
            levels = self.read(name).float()
        else:
            codes = self.read(f"{name}_packed").view(torch.uint8)
            levels = (torch.stack([codes & 15, codes >> 4], 2) if scheme.bits == 4 else codes).float() - 2 ** (
                scheme.bits - 1
            )
        scales = self.read(f"{name}_scale").float()  # [rows, groups]
        return levels.view(*scales.shape, -1).mul_(scales[:, :, None]).flatten(1)


def measure_damage(
    config_folder: Path, folder: Path, written: dict[Path, Path], scheme: Scheme, most_texts: int
) -> Damage | str:
    """The damage, or why this architecture cannot be run a layer at a time."""
    before, after = Shards(list(written)), Shards(list(written.values()))
    try:
        return compare(
            load_config(config_folder),
            load_tokenizer(folder),
            before.header,
            before.read,
            partial(after.expand, scheme),
            most_texts,
        )
    except (RuntimeError, LookupError, AttributeError, TypeError) as error:
        return one_line(error)


def compare(
    config: Any, tokenizer: Any, header: Header, original: Read, changed: Read, most_texts: int = TEXTS
) -> Damage:
    skeleton = Skeleton(config, runnable=True)
    ids = sample_text(tokenizer, context_length(skeleton.model.config))
    ids = ids[: min(most_texts, texts_for(skeleton.model.num_parameters()))]
    first, second = (_logits(skeleton, header, read, ids) for read in (original, changed))
    divergence = sum(
        float(torch.nn.functional.kl_div(q.log_softmax(1), p.log_softmax(1), reduction="sum", log_target=True))
        for p, q in zip(first, second, strict=True)
    )
    if not math.isfinite(divergence):
        raise PermanentError("The model's output is not a number on ordinary text. Submit an earlier checkpoint.")
    agreement = float((first.argmax(2) == second.argmax(2)).float().mean())
    return Damage(kl_divergence=max(divergence / ids.numel(), 0), top1_agreement=agreement, tokens=ids.numel())


def texts_for(num_parameters: int) -> int:
    """Fewer for a large model: the work holds up its neighbours, and a few hundred tokens show gross damage."""
    return max(1, min(TEXTS, round(TEXTS * 1e9 / num_parameters)))


def sample_text(tokenizer: Any, positions: int) -> torch.Tensor:
    """[texts, tokens], cut to one length so that nothing is padded."""
    rows = [tokenizer.encode(as_plain_lines(conversation)) for conversation in built_in("stress")[:TEXTS]]
    length = min(LENGTH, positions, *map(len, rows))
    return torch.tensor([row[:length] for row in rows])


@torch.no_grad()
def _logits(skeleton: Skeleton, header: Header, read: Read, ids: torch.Tensor) -> torch.Tensor:
    """The stock forward pass, with hooks that load each layer's weights before it runs and drop them after."""
    model, sources = skeleton.model, skeleton.sources(header)
    # Where each parameter comes from. Tied ones are one object, and a fused tensor makes several.
    origins = {
        id(skeleton.state[made]): (p, made)
        for p, names in sources.items()
        for made in skeleton.outline(p, names, header)
    }

    def load(name: str) -> torch.Tensor:
        parameter, made = (name, name) if name in sources else origins[id(skeleton.state[name])]
        tensor = skeleton.assemble(parameter, {source: read(source) for source in sources[parameter]})[made]
        return tensor.to(skeleton.state[name].dtype)

    def put(names: list[str], tensor_of: Read, *_: object) -> None:
        for name in names:
            path, _dot, leaf = name.rpartition(".")
            owner = model.get_submodule(path)
            (owner._parameters if leaf in owner._parameters else owner._buffers)[leaf] = tensor_of(name)

    stored = [name for name, tensor in skeleton.state.items() if id(tensor) in origins]
    with ExitStack() as hooks:
        for prefix, layer in _layers(model, ""):
            own = [name for name in stored if name.startswith(prefix)]
            hooks.enter_context(layer.register_forward_pre_hook(partial(put, own, load)))
            hooks.enter_context(layer.register_forward_hook(partial(put, own, skeleton.state.__getitem__)))
            stored = [name for name in stored if not name.startswith(prefix)]
        put(stored, load)  # The few that belong to no layer.
        logits: torch.Tensor = model(ids, use_cache=False).logits
    return logits


def _layers(module: torch.nn.Module, prefix: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """Each repeated block as a whole, and each embedding, norm or head outside them."""
    for name, child in module.named_children():
        if isinstance(module, torch.nn.ModuleList) or not list(child.children()):
            yield f"{prefix}{name}.", child
        else:
            yield from _layers(child, f"{prefix}{name}.")
