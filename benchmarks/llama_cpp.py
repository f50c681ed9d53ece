"""llama.cpp's server on a Llama model with a byte-level tokenizer: the peer in benchmarks, and the server in tests."""

import json
from pathlib import Path

import gguf
from safetensors.torch import load_file

_NAMES = {"embed_tokens": "token_embd", "norm": "output_norm", "lm_head": "output", "input_layernorm": "attn_norm"}
_NAMES |= {"post_attention_layernorm": "ffn_norm", "o_proj": "attn_output"}
_NAMES |= {f"{name}_proj": f"attn_{name}" for name in "qkv"} | {f"{n}_proj": f"ffn_{n}" for n in ("gate", "up", "down")}


def write_gguf(folder: Path, out: Path, *, q8_0: bool, splitting: str = "smollm") -> Path:
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])

    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    control = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = dict.fromkeys(texts, gguf.TokenType.NORMAL) | dict.fromkeys(control, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list([texts.get(number, f"[spare {number}]") for number in range(config["vocab_size"])])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in range(config["vocab_size"])])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(folder / "model.safetensors").items():
        parts, values = name.split("."), tensor.float()
        if parts[-2] in ("q_proj", "k_proj"):  # It rotates neighbouring pairs, where transformers rotates halves.
            values = values.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType["Q8_0" if q8_0 and values.ndim == 2 else "F32"]
        prefix = f"blk.{parts[2]}." if "layers" in parts else ""
        writer.add_tensor(f"{prefix}{_NAMES[parts[-2]]}.weight", gguf.quantize(values.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out
