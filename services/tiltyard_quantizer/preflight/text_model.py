"""Takes the text model out of a multimodal one, where transformers cannot build that as a causal model by itself."""

from typing import Any

import transformers

from tiltyard_quantizer.tensor_files.headers import Header

_TEXT_TWINS = {"qwen2_vl_text": "qwen2", "qwen2_5_vl_text": "qwen2", "qwen3_vl_text": "qwen3"}
"""These turn their keys by three positions, which are all the same for text. That is the twin's rotation."""


def extract_text_config(config: Any, header: Header) -> Any | None:
    """`header` has the text model's names. The result is None if there is no causal model inside."""
    text = getattr(config, "text_config", None)
    if text is None:
        return None
    if twin := _TEXT_TWINS.get(text.model_type):
        fields = {name: value for name, value in text.to_dict().items() if name != "model_type"}
        rotation = {name: value for name, value in text.rope_parameters.items() if not name.startswith("mrope")}
        text = transformers.AutoConfig.for_model(twin, **fields | {"rope_parameters": rotation})
    if type(text) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    # The two configs often disagree, and the weights settle it.
    may_be_tied = any(getattr(part, "tie_word_embeddings", False) for part in (config, text))
    text.tie_word_embeddings = may_be_tied and "lm_head.weight" not in header
    return text
