"""Refuses a checkpoint that does not fill its model, and names the likeliest cause."""

import re
from collections.abc import Collection
from typing import Any

import torch

from tiltyard.errors import PermanentError, some_of
from tiltyard_quantizer.preflight.meta_model import MetaModel
from tiltyard_quantizer.tensor_files.headers import FLOAT_DTYPES, Header
from tiltyard_quantizer.tensor_files.names import is_in_tower

_LAYER_NUMBER = re.compile(r"\.(\d{1,9})\.")
_RECOMPUTED = ("inv_freq", "position_ids", "masked_bias", ".attn.bias")
"""Buffers that older versions of transformers saved."""


def require_floats(names: list[str], header: Header) -> None:
    for name in names:
        if header[name].dtype not in FLOAT_DTYPES:
            raise PermanentError(
                f"{name} is stored as {header[name].dtype}, so it is already quantized. Submit 16-bit weights."
            )


def require_no_lora(header: Header) -> None:
    if factors := [name for name in header if re.search(r"\.lora_(embedding_)?[AB]\b", name)]:
        raise PermanentError(
            f"The checkpoint holds a LoRA adapter that is not merged, such as {factors[0]}. "
            "Save the model after PEFT's merge_and_unload, or submit the adapter alone."
        )


def require_shape(name: str, shape: torch.Size, expected: torch.Size, config: Any) -> None:
    if shape == expected:
        return
    wrong_sizes = {implied for stored, implied in zip(shape, expected, strict=False) if stored != implied}
    sizes = {key: value for key, value in config.get_text_config().to_dict().items() if type(value) is int}
    suspects = [key for key, value in sizes.items() if value in wrong_sizes and key.endswith(("size", "dim", "embd"))]
    if re.search(r"\.(q|k|v|qkv)_proj\.", name) and shape[1:] == expected[1:]:
        suspects = ["num_attention_heads", "num_key_value_heads", "head_dim"]
    entries = " or ".join(suspects) or "its sizes"
    raise PermanentError(
        f"The weights for {name} have the shape {list(shape)}, but config.json implies {list(expected)}. "
        f"Correct {entries} in config.json, or save the model and its config again, together."
    )


def require_all_filled(meta_model: MetaModel, filled_ids: set[int], unused: Collection[str]) -> None:
    optional_patterns = meta_model.model._keys_to_ignore_on_load_missing or []
    unfilled = [name for name, tensor in meta_model.state.items() if id(tensor) not in filled_ids]
    missing = [name for name in unfilled if not any(re.search(pattern, name) for pattern in optional_patterns)]
    if missing:
        raise PermanentError(f"The checkpoint lacks {some_of(missing)}. {_likely_cause(meta_model, missing, unused)}")


def _likely_cause(meta_model: MetaModel, missing: list[str], unused: Collection[str]) -> str:
    if misnamed := next((name for name in unused if name.endswith(f".{missing[0]}")), None):
        prefix = misnamed.removesuffix(missing[0])
        return (
            f"Its tensors' names have the prefix {prefix!r}. Save the model inside that wrapper, with save_pretrained."
        )
    if missing == ["lm_head.weight"]:
        return (
            "If its head is its embedding, set tie_word_embeddings in config.json. If not, save the whole model again."
        )
    if all(name.endswith(".bias") for name in missing):
        return "config.json asks for biases, as by attention_bias or mlp_bias. Turn that off if the model has none."
    layers = {name: int(number[1]) for name in meta_model.state if (number := _LAYER_NUMBER.search(name))}
    stored = max((layer + 1 for name, layer in layers.items() if name not in missing), default=0)
    if stored and all(layers.get(name, 0) >= stored for name in missing):
        return f"It has {stored} layers. Set num_hidden_layers in config.json to that, or save the whole model again."
    return "Save the whole model again."


def unexpected_among(unused: Collection[str], model: Any) -> list[str]:
    expected = model._keys_to_ignore_on_load_unexpected or []
    return [
        name
        for name in unused
        if not (is_in_tower(name) or name.endswith(_RECOMPUTED) or any(re.search(one, name) for one in expected))
    ]
