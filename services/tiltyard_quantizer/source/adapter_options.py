"""Which of PEFT's options an adapter may use. PEFT keeps adding ones that change the result, so others are refused.

The lists follow `LoraConfig` and `LoraLayer.update_layer` of PEFT 0.22.
"""

from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_process.failures import shortened

_APPLIED = {"peft_type", "base_model_name_or_path", "revision", "lora_alpha", "alpha_pattern", "use_rslora"}
_APPLIED |= {"ensure_weight_tying", "init_lora_weights"}
_SHOWN_BY_THE_TENSORS = {"r", "rank_pattern", "use_dora", "bias", "modules_to_save", "fan_in_fan_out"}
_SHOWN_BY_THE_TENSORS |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
_WITHOUT_EFFECT = {"task_type", "peft_version", "auto_mapping", "inference_mode", "lora_dropout", "runtime_config"}
_WITHOUT_EFFECT |= {"megatron_config", "megatron_core", "qalora_group_size", "merge_weights"}
_READ_BY_AN_INITIALIZATION = {"loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"}
"""They stay in the config of an adapter that PEFT has converted into a plain one."""
_CHANGE_THE_BASE = {"kasa_config"}
_KNOWN_OPTIONS = _APPLIED | _SHOWN_BY_THE_TENSORS | _WITHOUT_EFFECT | _READ_BY_AN_INITIALIZATION | _CHANGE_THE_BASE
_INITIALIZATIONS_THAT_KEEP_THE_BASE = {"true", "false", "none", "gaussian", "eva", "orthogonal", "mica", "nora"}
_MERGE_IT = "Merge it yourself (PEFT's merge_and_unload), and submit the result."
_MAX_SHOWN_LENGTH = 80


class ChangedBase(PermanentError):
    """The adapter was trained on other weights than its base's, so whatever was built from the two is wrong."""

    def __init__(self, adapter: str) -> None:
        super().__init__(f"{adapter} cannot be merged here, since that may have changed its base. {_MERGE_IT}")


def require_unchanged_base(config: dict[str, Any]) -> None:
    initialization = shortened(str(config.get("init_lora_weights")).lower(), _MAX_SHOWN_LENGTH)
    if initialization not in _INITIALIZATIONS_THAT_KEEP_THE_BASE:
        raise ChangedBase(f"An adapter initialized by {initialization}")
    for option in _CHANGE_THE_BASE:
        if config.get(option):
            raise ChangedBase(f"An adapter with {option}")


def require_known_options(config: dict[str, Any]) -> None:
    peft_type = shortened(str(config.get("peft_type", "LORA")), _MAX_SHOWN_LENGTH)
    if peft_type.upper() != "LORA":
        raise PermanentError(f"A {peft_type} adapter cannot be merged here. {_MERGE_IT}")
    for option, value in config.items():
        # PEFT writes every option that it has, so one that is turned off must not count.
        if value and option not in _KNOWN_OPTIONS:
            raise PermanentError(
                f"An adapter with {shortened(option, _MAX_SHOWN_LENGTH)} cannot be merged here. {_MERGE_IT} "
                "If that entry has no effect on the model, remove it from adapter_config.json instead."
            )
