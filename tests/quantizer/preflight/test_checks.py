"""What is refused before the weights are downloaded."""

import json
import os
import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from tokenizers import Regex, normalizers

from tests.support import tiny
from tests.support.quantizer import UP_PROJ, WEIGHTS, edit_config, edit_tensors
from tiltyard.errors import PermanentError
from tiltyard_quantizer.preflight.resources import require_serving_memory
from tiltyard_quantizer.preflight.tokenizer_check import require_quick_tokenizer


def without_a_shard(folder):
    (folder / WEIGHTS).unlink()
    tiny.save(folder, max_shard_size="200KB")
    next(folder.glob("model-00002-*")).unlink()


def without_an_expert(folder):
    tiny.save(folder, tiny.model("mixtral", num_local_experts=4))
    edit_tensors(lambda state: state.pop("model.layers.0.block_sparse_moe.experts.2.w2.weight"))(folder)


def with_more_tokens(folder):
    vocabulary = tiny.tokenizer()
    vocabulary.add_special_tokens({"extra_special_tokens": [f"<new{number}>" for number in range(13)]})
    vocabulary.save_pretrained(folder)


def with_an_endless_pattern(folder):
    vocabulary = tiny.tokenizer()
    vocabulary.backend_tokenizer.normalizer = normalizers.Replace(Regex(r"(.|.)*\d{9}"), "")
    vocabulary.save_pretrained(folder)


REFUSALS = [
    (with_an_endless_pattern, "tokenizer gave up on a text"),
    (without_a_shard, r"of team/model names shards that are not beside it: model-00002-of-0000\d.safetensors"),
    (edit_config(model_type="mystery", auto_map={"AutoConfig": "code.Config"}), "needs remote code"),
    (edit_config(model_type="mystery"), "does not know the model_type 'mystery'"),
    (lambda folder: (folder / WEIGHTS).rename(folder / "model.Q4.GGUF"), "only GGUF"),
    (edit_config(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification is not a causal"),
    (edit_config(model_type="bert", architectures=["BertForMaskedLM"]), "BertForMaskedLM is not a causal"),
    (lambda folder: (folder / "config.json").write_text('{"model_type": "t5"}'), "t5 is not a causal"),
    (edit_config(quantization_config={"quant_method": "awq"}), "already quantized, but its weights are floats"),
    (
        edit_tensors(lambda state: state.update({UP_PROJ: state[UP_PROJ].to(torch.int8)})),
        "stored as I8, so it is already quantized",
    ),
    (edit_tensors(lambda state: state.pop("lm_head.weight")), "lacks lm_head.weight"),
    (edit_tensors(lambda state: state.pop(UP_PROJ)), f"lacks {UP_PROJ}"),
    (without_an_expert, r"experts.down_proj have the shape \[3, "),
    (edit_config(intermediate_size=256), r"shape \[.*128.*\], but config.json implies \[.*256"),
    (edit_config(num_hidden_layers=10**9), "num_hidden_layers in config.json of team/model is over the ceiling"),
    (edit_config(vision_config={"depth": 10**9}), "depth in config.json of team/model is over the ceiling"),
    (edit_config(notes=json.loads("[" * 40 + "]" * 40)), "config.json of team/model is nested too deeply"),
    (edit_config(notes=[0] * 1_000_001), "more than 1,000,000 values"),
    (lambda folder: os.truncate(folder / "config.json", 17 * 10**6), "config.json of team/model is over 16 MB"),
    (with_more_tokens, "513 tokens, but the embedding table has only 512 rows"),
    (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
    (lambda folder: (folder / "config.json").write_text("{,}"), "config.json of team/model is not JSON"),
    (lambda folder: (folder / "config.json").unlink(), "no config.json"),
    (lambda folder: os.truncate(folder / WEIGHTS, 100_000), "cut short"),
    (lambda folder: (folder / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
]


@pytest.mark.parametrize(("corrupt", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
async def test_a_bad_repository_is_refused_before_any_large_download(quantize, hub, folder, tmp_path, corrupt, message):
    corrupt(folder)
    hub.push("team/model", folder)
    with pytest.raises(PermanentError, match=message):
        await quantize("team/model")
    assert not any(name.endswith((".safetensors", ".GGUF")) for name in hub.sent)
    assert list(tmp_path.glob("*out-*")) == []


async def test_a_model_is_refused_when_the_disk_or_the_serving_device_is_too_small(quantize, hub, folder, settings):
    hub.push("team/model", folder)
    with pytest.raises(PermanentError, match="TILTYARD_DISK_RESERVE_GB"):
        await quantize("team/model", disk_reserve_gb=1e9)
    assert WEIGHTS not in hub.sent
    on_gpu = settings.model_copy(update={"device": "cuda", "serving_memory_gb": 24})
    require_serving_memory(8 * 10**9, on_gpu)
    with pytest.raises(PermanentError, match=r"takes about 26\.4 GB, and there are 24 GB"):
        require_serving_memory(12 * 10**9, on_gpu)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a limit of memory")
async def test_a_vast_count_that_has_no_ceiling_of_its_own_runs_into_the_limit_of_memory(quantize, folder, monkeypatch):
    monkeypatch.setattr("tiltyard_quantizer.preflight.inspection.MAX_BUILD_MEMORY", 2**28)
    edit_config(model_type="gpt_neo", attention_types=[[["global"] * 10**5, 10**9]])(folder)
    with pytest.raises(PermanentError, match="even without its weights"):
        await quantize(folder)


def test_a_tokenizer_that_runs_on_and_on_is_refused(monkeypatch):
    monkeypatch.setattr("tiltyard_quantizer.preflight.tokenizer_check.MAX_SECONDS", 0.02)
    refused = threading.Event()

    def encode(text):
        while not refused.is_set():
            pass
        return [0]

    try:
        with pytest.raises(PermanentError, match=r"tokenizer took more than 0\.02 s"):
            require_quick_tokenizer(SimpleNamespace(encode=encode))
    finally:
        refused.set()
