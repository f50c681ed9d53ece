"""Writes 8-bit weights by channel in the compressed-tensors layout, reading one tensor at a time."""

import json
from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import save_file

from tiltyard.errors import PermanentError
from tiltyard_modeling.loading import LOCAL, load_tokenizer, refusing

SHARD_BYTES = 256 * 2**20


def pack_8_bit(weight: torch.Tensor) -> dict[str, torch.Tensor]:
    """weight: [N, K]. Values are offset by 128, four to an int32, the first in the lowest bits."""
    scale = (
        (weight.float().abs().amax(1, keepdim=True) / 127).to(weight.dtype).clamp(min=torch.finfo(weight.dtype).tiny)
    )
    values = (weight.float() / scale).round().clamp(-128, 127).add(128).to(torch.uint8)
    return {
        "weight_packed": values.view(torch.int32),
        "weight_scale": scale,
        "weight_shape": torch.tensor(weight.shape),
    }


class Converter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = json.loads((folder / "config.json").read_bytes())
        if self._config.get("quantization_config"):
            raise PermanentError("The model is already quantized. Submit its 16-bit weights.")
        with refusing("the model as a causal language model"), torch.device("meta"):
            config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
            self._model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        load_tokenizer(folder)
        self._linear = {name: module for name, module in self._model.named_modules() if type(module) is torch.nn.Linear}
        self._packed: set[str] = set()
        self._pending: dict[str, torch.Tensor] = {}
        self._weight_map: dict[str, str] = {}

    def convert(self, path: Path) -> None:
        with refusing(path.name), safe_open(path, "pt") as shard:
            for name in shard.keys():  # noqa: SIM118
                tensor, owner = shard.get_tensor(name), name.removesuffix(".weight")
                module = self._linear.get(owner)
                if module and module is not self._model.get_output_embeddings() and module.in_features % 4 == 0:
                    self._packed.add(owner)
                    self._pending |= {f"{owner}.{part}": value for part, value in pack_8_bit(tensor).items()}
                else:
                    self._pending[name] = tensor
                if sum(value.nbytes for value in self._pending.values()) > SHARD_BYTES:
                    self._flush()

    def finish(self) -> tuple[str, int]:
        self._flush()
        index = {"metadata": {}, "weight_map": self._weight_map}
        (self._folder / "model.safetensors.index.json").write_text(json.dumps(index))
        weights = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"}
        if self._packed:
            self._config["quantization_config"] = {
                "quant_method": "compressed-tensors",
                "format": "pack-quantized",
                "quantization_status": "compressed",
                "ignore": sorted(set(self._linear) - self._packed),
                "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
            }
        (self._folder / "config.json").write_text(json.dumps(self._config, indent=2))
        return type(self._model).__name__, self._model.num_parameters()

    def _flush(self) -> None:
        name = f"model-{len(set(self._weight_map.values())) + 1:05}.safetensors"
        if self._pending:
            save_file(self._pending, self._folder / name, {"format": "pt"})
        self._weight_map |= dict.fromkeys(self._pending, name)
        self._pending = {}
