"""Measures what quantizing cost: it compares two models' predictions, with one layer in memory at a time."""

import math
from functools import partial
from typing import Any

import torch

from tiltyard.errors import PermanentError
from tiltyard.states import Damage
from tiltyard_conversations import built_in
from tiltyard_modeling.formatters import as_plain_lines
from tiltyard_modeling.loader import context_length, load_config, load_tokenizer
from tiltyard_process.failures import one_line
from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.quantize.layerwise import ARCHITECTURE_ERRORS, ReadTensor, loading_by_layer
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.tensor_files.headers import Header
from tiltyard_quantizer.tensor_files.tensors import TensorReader

MAX_TEXTS = 8
MAX_TOKENS_PER_TEXT = 256


def measure_damage(files: ModelFiles, scheme: Scheme, max_texts: int) -> Damage | str:
    """Compare the original shards with the quantized ones.

    If this architecture cannot be run a layer at a time, the result is the reason.
    """
    original = TensorReader(files.outputs.keys(), text_only=files.text_only)
    read_dequantized = partial(_dequantize, TensorReader(files.outputs.values()), scheme)
    try:
        config = load_config(files.config_folder)
        tokenizer = load_tokenizer(files.tokenizer_folder)
        return compare_models(config, tokenizer, original.header, original.read, read_dequantized, max_texts)
    except ARCHITECTURE_ERRORS as error:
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


@torch.no_grad()
def _forward_by_layer(meta_model: MetaModel, header: Header, read: ReadTensor, ids: torch.Tensor) -> torch.Tensor:
    with loading_by_layer(meta_model, header, read):
        logits: torch.Tensor = meta_model.model(ids, use_cache=False).logits
    return logits
