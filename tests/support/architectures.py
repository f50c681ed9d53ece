"""Tiny checkpoints in the layouts of today's large models, with sizes that vLLM's kernels take."""

import torch
import transformers
from safetensors.torch import save_file

from tests.support import tiny

SIZES = tiny.SIZES | {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "initializer_range": 0.05}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
_LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]},
}


def dense(folder, kind):
    return tiny.save(folder, tiny.model(kind, **SIZES).bfloat16())


def with_stacked_experts(folder, built=None):
    """transformers would split them as it saves, and Qwen3.5's own checkpoints do not."""
    built = built or tiny.model("qwen3_moe", **SIZES | EXPERTS).bfloat16()
    tiny.save(folder, built)
    save_file({name: tensor.clone() for name, tensor in built.state_dict().items()}, folder / "model.safetensors")
    return folder


def qwen35_with_vision(folder):
    """Its experts are stacked, and transformers builds only its text model for chat."""
    text = SIZES | EXPERTS | _LINEAR_ATTENTION | {"shared_expert_intermediate_size": 128}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 256}
    torch.manual_seed(0)
    config = transformers.Qwen3_5MoeConfig(text_config=text, vision_config=vision)
    return with_stacked_experts(folder, transformers.Qwen3_5MoeForConditionalGeneration(config).bfloat16())


def gemma3_with_vision(folder, **config):
    """transformers builds its vision tower too, so the artifact keeps that."""
    vision = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"image_size": 28, "patch_size": 14}
    torch.manual_seed(0)
    config = transformers.Gemma3Config(
        text_config=SIZES | config, vision_config=vision, mm_tokens_per_image=4, **config
    )
    return tiny.save(folder, transformers.AutoModelForCausalLM.from_config(config).bfloat16())


def mistral3_with_vision(folder):
    vision = {"model_type": "pixtral", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.Mistral3Config(
        text_config=SIZES | {"model_type": "mistral"}, vision_config=vision | {"num_attention_heads": 2}
    )
    torch.manual_seed(0)
    return tiny.save(folder, transformers.Mistral3ForConditionalGeneration(config).bfloat16())
