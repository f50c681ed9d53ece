"""A tensor's name in the model that is served, whatever that model was wrapped in when it was saved."""

import re

_OUTER_WRAPPERS = re.compile(r"^(?:(?:module|_forward_module|base_model\.model|pretrained_model)\.)+")
"""Those of DistributedDataParallel and DeepSpeed, Lightning, PEFT, and TRL's value head."""
_INNER_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\.")
"""Those of torch.compile, FSDP, activation checkpointing and PEFT, which may be round any layer."""
_TEXT_MODEL = re.compile(r"^(?:model\.)?(?:language_model|text_model)\.(?:model\.)?")
_TOWER = re.compile(r"(?:model\.)?(?:vis[ui]|audio|image|multi_modal|connector|embed_vision|embed_audio)")


def without_wrappers(name: str) -> str:
    return _OUTER_WRAPPERS.sub("", _INNER_WRAPPERS.sub("", name))


def in_text_model(name: str) -> str:
    """Renames a multimodal model's tensor as its text model alone has it. Any other tensor keeps its name."""
    inner = _TEXT_MODEL.sub("", name)
    return inner if inner == name or inner.startswith("lm_head.") else f"model.{inner}"


def is_in_tower(name: str) -> bool:
    """Whether it belongs to the part of a multimodal model that reads images or sound."""
    return _TOWER.match(name) is not None
