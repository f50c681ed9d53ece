"""Every profile on tiny models of many architectures, read back by load_with_transformers transformers."""

import json
import re

import pytest
import torch
import transformers

from tests.support import architectures, tiny
from tests.support.quantizer import load_with_transformers
from tiltyard_modeling.loader import load_causal_model
from tiltyard_quantizer.quantize.damage import sample_token_ids
from tiltyard_quantizer.tensor_files.headers import read_header

MOE = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 32}
ARCHITECTURES = {
    "llama": ({"tie_word_embeddings": True}, 14),
    "mistral": ({"head_dim": 32, "max_position_embeddings": 1_024_000}, 14),
    "gemma2": ({"head_dim": 16, "attn_logit_softcapping": 5.0, "final_logit_softcapping": 3.0}, 14),
    "gemma3_text": ({"head_dim": 16}, 14),
    "qwen3": ({"head_dim": 16}, 14),
    "phi3": ({}, 8),
    "mixtral": ({"num_local_experts": 4}, 8 + 24),
    "qwen2_moe": (MOE, 8 + 96 + 6),
    "gpt2": ({}, 8),
    "gpt_neox": ({}, 8),
    "falcon": ({}, 8),
    "gpt_bigcode": ({}, 8),
}
MAX_KL = {"none": 1e-9, "s0": 1e-3, "fp8": 0.03, "q4": 0.15}


def quantization_config(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


@torch.no_grad()
def divergence(original, changed, ids):
    p, q = (model(ids).logits.log_softmax(2) for model in (original, changed))
    return float((p.exp() * (p - q)).sum(2).mean())


@pytest.mark.parametrize("kind", ARCHITECTURES)
async def test_each_profile_loads_in_stock_transformers_and_reports_its_true_damage(quantize, tmp_path, kind):
    config, matrices = ARCHITECTURES[kind]
    source = tiny.save(
        tmp_path / "model", tiny.model(kind, initializer_range=0.06, **config).bfloat16(), max_shard_size="150KB"
    )
    original = load_with_transformers(source)
    ids = sample_token_ids(tiny.tokenizer(), 2048)
    for profile, max_kl in MAX_KL.items():
        result = await quantize(source, profile, check=True)
        names = [name for path in result.folder.glob("*.safetensors") for name in read_header(path)]
        assert sum(name.endswith("_scale") for name in names) == (0 if profile == "none" else matrices)
        assert not any(
            word in name for name in names if name.endswith("_scale") for word in ("embed", "head", "norm", "gate.")
        )
        assert divergence(original, load_with_transformers(result.folder), ids[:2, :64]) < max_kl
        served = divergence(original, load_causal_model(result.folder, torch.device("cpu")), ids)
        assert served < max_kl and result.report.num_parameters == original.num_parameters()
        assert profile == "none" or result.report.damage.kl_divergence == pytest.approx(served, rel=0.25)


async def test_a_model_that_transformers_cannot_load_quantized_stays_as_it_is(quantize, tmp_path):
    source = tiny.save(
        tmp_path / "model", tiny.model("llama4_text", head_dim=16, num_local_experts=2, intermediate_size_mlp=128)
    )
    result = await quantize(source)
    assert "the weights stay as they are" in result.lines[1]
    assert divergence(load_with_transformers(source), load_with_transformers(result.folder), torch.arange(9)[None]) == 0


async def test_a_vision_tower_is_left_as_it_is(quantize, tmp_path):
    vision = {
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 14,
    }
    config = transformers.Gemma3Config(
        text_config=tiny.SIZES | {"head_dim": 16}, vision_config=vision, mm_tokens_per_image=4
    )
    source = tiny.save(tmp_path / "model", transformers.AutoModelForCausalLM.from_config(config))
    result = await quantize(source, "q4", check=True)
    scaled = [name for name in read_header(result.folder / "model.safetensors") if name.endswith("_scale")]
    assert len(scaled) == 14 and not any("vision" in name for name in scaled)
    [pattern] = [name[3:] for name in quantization_config(result.folder)["ignore"] if name.startswith("re:")]
    assert re.match(pattern, "vision_tower.vision_model.encoder.layers.0.self_attn.qkv_proj"), "vLLM's name for a layer"
    assert not any(re.match(pattern, name) for name in scaled)
    assert (
        divergence(load_with_transformers(source), load_with_transformers(result.folder), torch.arange(9)[None])
        < 0.05
        > result.report.damage.kl_divergence
    )


@pytest.mark.parametrize("profile", ["none", "q4"])
async def test_a_dropped_vision_tower_leaves_the_config_and_stacked_experts_are_ignored(quantize, tmp_path, profile):
    source = architectures.qwen35_with_vision(tmp_path / "model")
    result = await quantize(source, profile, check=True)
    config = json.loads((result.folder / "config.json").read_text())
    assert (config["architectures"], config["dtype"]) == (["Qwen3_5MoeForCausalLM"], "bfloat16")
    assert "vision_config" not in config and any("Only its text model" in line for line in result.lines)
    original = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    assert divergence(original, load_with_transformers(result.folder), torch.arange(9)[None]) < MAX_KL[profile]
    if profile == "q4":
        [pattern] = [name[3:] for name in config["quantization_config"]["ignore"] if name.startswith("re:")]
        assert re.match(pattern, "model.layers.0.mlp.experts.0.up_proj")
        assert not re.match(pattern, "model.layers.0.mlp.shared_experts.up_proj")


@pytest.mark.parametrize(
    ("hidden", "inner", "group"), [(128, 256, 128), (192, 256, 64), (96, 128, 32), (80, 100, None)]
)
async def test_the_group_size_fits_every_width(quantize, tmp_path, hidden, inner, group):
    source = tiny.save(tmp_path / "model", tiny.model(hidden_size=hidden, intermediate_size=inner).half())
    result = await quantize(source, "q4")
    weights = quantization_config(result.folder)["config_groups"]["group_0"]["weights"]
    assert (weights["group_size"], weights["strategy"]) == (group, "group" if group else "channel")
    assert (
        divergence(load_with_transformers(source), load_with_transformers(result.folder), torch.arange(9)[None]) < 0.01
    )


async def test_the_config_says_what_vllm_needs(quantize, tmp_path):
    source = tiny.save(tmp_path / "model", tiny.model("mixtral", num_local_experts=4))
    s0 = quantization_config((await quantize(source, "s0")).folder)
    fp8 = quantization_config((await quantize(source, "fp8")).folder)
    assert {"lm_head", "model.layers.0.block_sparse_moe.gate"} <= set(s0["ignore"])
    assert "dequantize" not in s0
    assert (s0["format"], s0["config_groups"]["group_0"]["weights"]["group_size"]) == ("pack-quantized", 64)
    group = fp8["config_groups"]["group_0"]
    assert (fp8["format"], group["weights"]["strategy"]) == ("float-quantized", "channel")
    assert (group["input_activations"]["dynamic"], group["input_activations"]["strategy"]) == (True, "token")
