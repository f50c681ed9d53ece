"""Loads models from local folders with stock transformers. A repository's own code never runs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from tiltyard.errors import PermanentError, TiltyardError
from tiltyard.file_names import is_vocabulary_file, is_weight_file
from tiltyard_modeling.errors import TokenizerFailed
from tiltyard_process.failures import one_line
from tiltyard_process.settings.model import MAX_FLOAT32_CLASSIFIER_BYTES

_LOCAL_ONLY: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_UNLIMITED_CONTEXT = 2**20
"""The context length of a model that declares none."""


def choose_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise PermanentError(
            "TILTYARD_DEVICE is cuda, but torch finds no GPU. Install a CUDA build, or set it to auto."
        )
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    """Picks the type that a model computes in. It is never float16, in which Gemma-2 and others overflow."""
    return torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported() else torch.float32


@contextmanager
def translate_load_errors(what: str) -> Iterator[None]:
    """Turns a failure to load `what` into a PermanentError.

    transformers raises every kind of exception on files that it cannot use, and none is cured by a retry.
    """
    try:
        yield
    except (TiltyardError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise PermanentError(f"transformers cannot load {what} ({one_line(error)}).") from error


def load_tokenizer(folder: Path) -> Any:
    try:
        with translate_load_errors("the tokenizer"):
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL_ONLY)
            # Without its files, transformers may also build a tokenizer that knows only the control tokens.
            is_empty = len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1
    except PermanentError as error:
        if any(is_vocabulary_file(path.name) for path in folder.iterdir()):
            raise TokenizerFailed(*error.args) from error
        is_empty = True
    if is_empty:
        raise PermanentError(
            "It has no tokenizer files. Save the tokenizer into it (tokenizer.json), and submit again."
        )
    return tokenizer


def load_config(folder: Path) -> Any:
    with translate_load_errors("config.json"):
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL_ONLY)
    # Either could name a kernel to fetch and run.
    config._attn_implementation = None
    config._experts_implementation = None
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        config._attn_implementation = "eager"  # The default attention leaves the cap out.
    return config


def load_eos_configs(folder: Path) -> list[Any]:
    """Loads every configuration that may name an end-of-turn token, beside the tokenizer."""
    config = load_config(folder)
    configs = [config, config.get_text_config()]
    with suppress(OSError, ValueError):  # transformers, too, does without one that is missing or broken.
        generation_config = json.loads((folder / "generation_config.json").read_bytes())
        configs.append(SimpleNamespace(**generation_config))
    return configs


def load_causal_model(folder: Path, device: torch.device, *, dequantize: bool = True) -> Any:
    """Without `dequantize`, quantized weights stay as they are stored, where the architecture allows it."""
    return _load(transformers.AutoModelForCausalLM, folder, device, compute_dtype(device), dequantize)


def classifier_dtype(folder: Path, device: torch.device) -> torch.dtype:
    """bfloat16 rounds near scores to the same one. A model that is too large for 32 bits has only its head in them."""
    file_bytes = sum(path.stat().st_size for path in folder.iterdir() if is_weight_file(path.name))
    return compute_dtype(device) if file_bytes > MAX_FLOAT32_CLASSIFIER_BYTES else torch.float32


def load_classifier(folder: Path, device: torch.device) -> Any:
    dtype = classifier_dtype(folder, device)
    model = _load(transformers.AutoModelForSequenceClassification, folder, device, dtype)
    if dtype is not torch.float32:
        *_, head = (module for module in model.modules() if isinstance(module, torch.nn.Linear))
        head.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return model


def _load(auto_class: Any, folder: Path, device: torch.device, dtype: torch.dtype, dequantize: bool = True) -> Any:
    config = load_config(folder)
    quantization = getattr(config, "quantization_config", None)
    if dequantize and quantization:
        quantization["dequantize"] = True
    with translate_load_errors("the model"):
        model, report = auto_class.from_pretrained(
            folder, dtype=dtype, output_loading_info=True, config=config, **_LOCAL_ONLY
        )
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers.
        raise PermanentError(f"The model lacks the weights {', '.join(missing[:3])}. Save it again, whole.")
    if dtype is torch.float32:
        for weight in model.parameters():
            if weight.dtype is torch.bfloat16:  # Quantized experts are dequantized in the type of their scales.
                weight.data = weight.data.float()
    return model.to(device).eval()


def context_length(config: Any) -> int:
    return int(getattr(config.get_text_config(), "max_position_embeddings", None) or _UNLIMITED_CONTEXT)
