"""Converts a Llama model with a byte-level tokenizer to GGUF, for llama.cpp's server in benchmarks and tests."""

import json
from pathlib import Path
from typing import Any

import gguf
from safetensors.torch import load_file

_GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}


def write_gguf(folder: Path, out: Path, *, q8_0: bool, pre_tokenizer: str = "smollm") -> Path:
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    writer = gguf.GGUFWriter(out, "llama")
    _add_hyperparameters(writer, config)
    _add_tokenizer(writer, config, tokenizer, pre_tokenizer)
    _add_tensors(writer, config, folder / "model.safetensors", q8_0=q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], pre_tokenizer: str
) -> None:
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = dict.fromkeys(texts, gguf.TokenType.NORMAL)
    for token in tokenizer["added_tokens"]:
        texts[token["id"]] = token["content"]
        kinds[token["id"]] = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([texts.get(number, f"[spare {number}]") for number in range(config["vocab_size"])])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in range(config["vocab_size"])])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], weights: Path, *, q8_0: bool) -> None:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(weights).items():
        parts = name.split(".")  # Such as model.layers.0.self_attn.q_proj.weight.
        module = parts[-2]
        values = tensor.float()
        if module in ("q_proj", "k_proj"):  # llama.cpp rotates neighbouring pairs, where transformers rotates halves.
            values = values.unflatten(0, (-1, 2, head_size // 2)).transpose(1, 2).flatten(0, 2)
        dtype = gguf.GGMLQuantizationType["Q8_0" if q8_0 and values.ndim == 2 else "F32"]
        prefix = f"blk.{parts[2]}." if "layers" in parts else ""
        data = gguf.quantize(values.numpy(), dtype)
        writer.add_tensor(f"{prefix}{_GGUF_NAMES[module]}.weight", data, raw_dtype=dtype)
