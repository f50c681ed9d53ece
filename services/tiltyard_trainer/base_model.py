"""Makes a sequence classifier of the model that training starts from."""

import math
from pathlib import Path
from typing import Any

import torch
import transformers

from tiltyard.errors import PermanentError, some_of
from tiltyard_modeling.loader import classifier_dtype, load_config, translate_load_errors

KEPT_LAYERS = 2 / 3
"""An encoder's last layers serve the task that it was trained for. A sentence encoder's keep little but the topic."""
POOLER_SCALE = 0.1
"""It keeps the pooler's tanh nearly linear."""


def is_classifier(config: Any) -> bool:
    return any(str(name).endswith("ForSequenceClassification") for name in config.architectures or ())


def load_base(folder: Path, device: torch.device, *, is_encoder: bool) -> Any:
    """A classifier, such as an earlier reward model, is taken whole. Any other model gets a head."""
    config = load_config(folder)
    if getattr(config, "quantization_config", None):
        raise PermanentError("It is quantized. Name the model that it was made from.")
    needs_head = not is_classifier(config)
    if needs_head and is_encoder:
        config.num_hidden_layers = math.ceil(KEPT_LAYERS * config.num_hidden_layers)
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: config.num_hidden_layers]
    torch.manual_seed(0)
    with translate_load_errors("it as a sequence classifier"):
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder,
            config=config,
            dtype=classifier_dtype(folder, device),
            output_loading_info=True,
            local_files_only=True,
            trust_remote_code=False,
        )
    missing = sorted(report["missing_keys"])
    if needs_head:
        missing = [name for name in missing if name.startswith(model.base_model_prefix) and "pooler" not in name]
        _pass_features_to_head(model)
    if missing:
        raise PermanentError(f"It lacks the weights {some_of(missing)}. Save it again, whole.")
    return model.to(device).eval()


def head_name(model: Any) -> str:
    *_, name = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    return str(name)


@torch.no_grad()
def _pass_features_to_head(model: Any) -> None:
    """What lies between the layers and the head is untrained, and so is a sentence encoder's second segment."""
    for name, module in model.named_modules():
        is_in_layer = any(part.isdigit() for part in name.split("."))
        if name.endswith("token_type_embeddings"):
            module.weight[1:] = module.weight[0]
        elif isinstance(module, torch.nn.Linear) and module.in_features == module.out_features and not is_in_layer:
            module.weight.copy_(POOLER_SCALE * torch.eye(module.in_features))
            if module.bias is not None:
                module.bias.zero_()
