"""The text model inside a multimodal one, of which transformers builds no causal model by itself."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.support import tiny
from tests.support.quantizer import WEIGHTS, load_with_transformers, store_adapter

IDS = torch.tensor([[0, 7, 300, 41, 12, 99]])
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 14}
QWEN_TOWER = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
QWEN_TEXT = {"head_dim": 16, "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}
WRAPPERS = {
    "mistral3": ({"model_type": "mistral"}, TOWER | {"model_type": "pixtral", "head_dim": 16, "image_size": 28}),
    "llava": ({"model_type": "llama"}, TOWER | {"model_type": "clip_vision_model", "image_size": 28}),
    "idefics3": ({"model_type": "llama"}, TOWER | {"image_size": 28}),
    "qwen2_5_vl": (QWEN_TEXT, QWEN_TOWER),
    "qwen3_vl": (QWEN_TEXT, QWEN_TOWER | {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}),
}


def wrapper(kind, **options):
    text, vision = WRAPPERS[kind]
    text = tiny.SIZES | text | {"initializer_range": 0.1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision, **options)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


@pytest.mark.parametrize(("kind", "tied"), [("mistral3", True), *((kind, False) for kind in WRAPPERS)])
async def test_its_text_model_is_served_with_the_wholes_logits(quantize, tmp_path, kind, tied):
    whole = wrapper(kind, tie_word_embeddings=tied)
    folder = tiny.save(tmp_path / "model", whole)
    exact = await quantize(folder, "none")
    served = load_with_transformers(exact.folder)
    assert torch.allclose(served(IDS).logits, whole(IDS).logits, atol=1e-4)
    assert json.loads((exact.folder / "config.json").read_text())["architectures"] == [type(served).__name__]
    assert exact.report.notices == ["Only its text model is served, so the rest of the checkpoint is left out."]
    assert (await quantize(folder, check=True)).report.damage.kl_divergence < 0.01


async def test_its_adapter_is_applied_to_the_text_model(quantize, settings, tmp_path):
    whole = wrapper("mistral3")
    adapter = tiny.adapter(tmp_path / "adapter", tiny.save(tmp_path / "model", whole), built=whole)
    merged = load_with_transformers((await quantize(adapter, "none")).folder)
    assert torch.allclose(merged(IDS).logits, whole(IDS).logits, atol=1e-4)
    stored = load_file(await store_adapter(adapter, settings) / f"adapter_{WEIGHTS}")
    assert {name.split(".layers.")[0] for name in stored} == {"base_model.model.model"}
