"""Loads models from local folders with stock transformers. A repository's own code never runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from tiltyard.errors import PermanentError, TiltyardError, one_line

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def choose_device(setting: str) -> torch.device:
    if setting == "cuda" and not torch.cuda.is_available():
        raise PermanentError(
            "TILTYARD_DEVICE is cuda, but torch finds no GPU. Install a CUDA build, or set it to auto."
        )
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    """Never float16: Gemma-2 and others overflow in it."""
    return torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported() else torch.float32


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """transformers raises every kind of exception on files that it cannot use, and none is cured by a retry."""
    try:
        yield
    except (TiltyardError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise PermanentError(f"transformers cannot load {what} ({one_line(error)}).") from error


def load_tokenizer(folder: Path) -> Any:
    with refusing("the tokenizer"):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
        # Without its files, transformers builds a tokenizer that knows only the control tokens.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise PermanentError(
                "The model has no tokenizer. Save the tokenizer into it (tokenizer.json), and submit again."
            )
    return tokenizer


def load_config(folder: Path) -> Any:
    with refusing("config.json"):
        config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
    config._attn_implementation = config._experts_implementation = None  # Either could name a kernel to fetch and run.
    return config


def load_causal_model(folder: Path, device: torch.device) -> Any:
    return _load(transformers.AutoModelForCausalLM, folder, device)


def load_classifier(folder: Path, device: torch.device) -> Any:
    return _load(transformers.AutoModelForSequenceClassification, folder, device)


def _load(auto_class: Any, folder: Path, device: torch.device) -> Any:
    config = load_config(folder)
    if quantization := getattr(config, "quantization_config", None):
        quantization["dequantize"] = True
    with refusing("the model"):
        model, report = auto_class.from_pretrained(
            folder, dtype=compute_dtype(device), output_loading_info=True, config=config, **LOCAL
        )
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers.
        raise PermanentError(f"The model lacks the weights {', '.join(missing[:3])}. Save it again, whole.")
    return model.to(device).eval()


def context_length(model: Any) -> int:
    return int(getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**20)
