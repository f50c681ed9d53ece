"""Reads a model's config.json, without what a trainer left in it that no longer holds."""

from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_artifacts.hub import Snapshot
from tiltyard_artifacts.hub.model_files import read_config
from tiltyard_quantizer.tensor_files.headers import FLOAT_DTYPES, fetch_header

_OVERFLOWS_IN_FLOAT16 = {"gemma2", "gemma3", "gemma3_text", "glm4"}
_UNPORTABLE_FIELDS = ("_implementation", "_name_or_path", "transformers_weights", "quantization_config")
_UNQUANTIZED_DTYPES = (*FLOAT_DTYPES, "I64", "BOOL")
"""Positions and masks are stored beside the weights."""


async def read_model_config(snapshot: Snapshot, shards: list[str]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Returns the config, and a notice for what was corrected in it."""
    if "config.json" not in snapshot.files:
        raise PermanentError(f"{snapshot.repo} has no config.json. Submit what transformers' save_pretrained writes.")
    config = await read_config(snapshot)
    notices: tuple[str, ...] = ()
    if entry := config.get("quantization") or config.get("quantization_config"):
        await _require_unquantized(snapshot, shards, entry)
        notices = ("config.json has a quantization_config, which is ignored: the weights are not quantized.",)
    if config.get("model_type") in _OVERFLOWS_IN_FLOAT16:  # vLLM chooses its type by this field.
        config |= {name: "bfloat16" for name in ("dtype", "torch_dtype") if config.get(name) == "float16"}
    return _without_unportable_fields(config), notices


async def _require_unquantized(snapshot: Snapshot, shards: list[str], entry: object) -> None:
    """QLoRA's merge into 16 bits keeps the entry of the model that was trained.

    Under any other method, floats may be weights that were rotated or scaled for it.
    """
    is_qlora = isinstance(entry, dict) and (entry.get("quant_method") == "bitsandbytes" or "load_in_4bit" in entry)
    for name in shards:
        is_pickled = not name.endswith(".safetensors")  # It has no header, so preflight checks it after its download.
        header = {} if is_pickled else await fetch_header(snapshot.read_range, name, snapshot.files[name].size)
        if (is_pickled and not is_qlora) or any(info.dtype not in _UNQUANTIZED_DTYPES for info in header.values()):
            raise PermanentError(f"{snapshot.repo} is already quantized, says config.json. Use its 16-bit weights.")
    if not is_qlora:
        raise PermanentError(
            f"config.json says that {snapshot.repo} is already quantized, but its weights are floats. "
            "If they are the plain 16-bit weights, remove quantization_config from config.json."
        )


def _without_unportable_fields(config: dict[str, Any]) -> dict[str, Any]:
    """Drop what tied the model to its trainer's machine, or could make transformers fetch and run a kernel."""
    return {
        name: _without_unportable_fields(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if not any(fragment in name for fragment in _UNPORTABLE_FIELDS)
    }
