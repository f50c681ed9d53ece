"""What people really submit."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from tests.support import tiny
from tests.support.quantizer import stock
from tiltyard.errors import PermanentError
from tiltyard_quantizer.preflight.resources import require_fit
from tiltyard_quantizer.tensor_files.headers import read_header

WEIGHTS = "model.safetensors"
UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def config(**changes):
    def change(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return change


def tensors(edit):
    def change(folder):
        edit(state := {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()})
        save_file(state, folder / WEIGHTS)

    return change


def without_a_shard(folder):
    (folder / WEIGHTS).unlink()
    tiny.save(folder, max_shard_size="200KB")
    next(folder.glob("model-00002-*")).unlink()


def without_an_expert(folder):
    tiny.save(folder, tiny.model("mixtral", num_local_experts=4))
    tensors(lambda state: state.pop("model.layers.0.block_sparse_moe.experts.2.w2.weight"))(folder)


def with_more_tokens(folder):
    vocabulary = tiny.tokenizer()
    vocabulary.add_special_tokens({"extra_special_tokens": [f"<new{number}>" for number in range(13)]})
    vocabulary.save_pretrained(folder)


REFUSALS = [
    (without_a_shard, r"names model-00002-of-0000\d.safetensors, which team/model lacks"),
    (config(model_type="mystery", auto_map={"AutoConfig": "code.Config"}), "needs remote code"),
    (config(model_type="mystery"), "does not know the model_type 'mystery'"),
    (lambda folder: (folder / WEIGHTS).rename(folder / "model.Q4.GGUF"), "only GGUF"),
    (config(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification is not a causal"),
    (config(model_type="bert", architectures=["BertForMaskedLM"]), "BertForMaskedLM is not a causal"),
    (lambda folder: (folder / "config.json").write_text('{"model_type": "t5"}'), "t5 is not a causal"),
    (config(quantization_config={"quant_method": "awq"}), "already quantized. Submit its 16-bit weights"),
    (tensors(lambda state: state.update({UP: state[UP].to(torch.int8)})), "stored as I8, so it is already quantized"),
    (tensors(lambda state: state.pop("lm_head.weight")), "lacks lm_head.weight"),
    (tensors(lambda state: state.pop(UP)), f"lacks {UP}"),
    (without_an_expert, r"experts.down_proj have the shape \[3, "),
    (config(intermediate_size=256), r"shape \[.*128.*\], but config.json implies \[.*256"),
    (with_more_tokens, "513 tokens, but the embedding table has only 512 rows"),
    (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
    (lambda folder: (folder / "config.json").write_text("{,}"), "config.json of team/model is not JSON"),
    (lambda folder: (folder / "config.json").unlink(), "no config.json"),
    (lambda folder: os.truncate(folder / WEIGHTS, 100_000), "cut short"),
    (lambda folder: (folder / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
]


@pytest.mark.parametrize(("spoil", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
async def test_a_bad_repository_is_refused_before_any_large_download(quantize, hub, folder, tmp_path, spoil, message):
    spoil(folder)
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
    require_fit(8 * 10**9, on_gpu)
    with pytest.raises(PermanentError, match=r"takes about 26\.4 GB, and there are 24 GB"):
        require_fit(12 * 10**9, on_gpu)


@pytest.mark.parametrize("name", [UP, "model.norm.weight"])
async def test_a_weight_that_is_not_a_number_is_refused_by_name(quantize, folder, name):
    tensors(lambda state: state[name].view(-1)[5].fill_(float("nan")))(folder)
    with pytest.raises(PermanentError, match=f"{name} has NaN or infinite weights"):
        await quantize(folder)


async def test_too_much_damage_fails_and_names_a_gentler_profile(quantize, folder, tmp_path):
    with pytest.raises(PermanentError, match=r"KL divergence of .* over the limit of 1e-06 .* Use the profile s0"):
        await quantize(folder, "q4", check=True, max_kl_q4=1e-6)
    assert list(tmp_path.glob("*out-*")) == []


@pytest.mark.parametrize("zipped", [True, False])
async def test_a_pickled_checkpoint_gives_the_same_weights_and_nothing_else_is_fetched(
    quantize, hub, folder, tiny_model, zipped
):
    torch.save(stock(folder).state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / WEIGHTS).unlink()
    hub.push("team/model", folder, **dict.fromkeys(["training_args.bin", "optimizer.pt", "modeling_x.py"], b"x"))
    pickled, plain = await quantize("team/model"), await quantize(tiny_model)
    assert (pickled.folder / WEIGHTS).read_bytes() == (plain.folder / WEIGHTS).read_bytes()
    assert not {"training_args.bin", "optimizer.pt", "modeling_x.py"} & set(hub.sent)


async def test_a_pickle_never_runs_its_code(quantize, folder, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"x": Payload()}, folder / "pytorch_model.bin")
    (folder / WEIGHTS).unlink()
    with pytest.raises(PermanentError, match="Save the model as safetensors"):
        await quantize(folder)
    assert not (tmp_path / "ran").exists()


async def test_only_what_the_index_names_is_fetched_and_the_tokenizers_files_are_carried(quantize, hub, tmp_path):
    source = tiny.save(tmp_path / "model", max_shard_size="200KB")
    hub.push("team/model", source, **{"consolidated.safetensors": b"x" * 999, "tokenizer.model": b"pieces"})
    done = await quantize("team/model")
    assert "consolidated.safetensors" not in hub.sent and done.report.num_parameters == stock(source).num_parameters()
    assert (done.folder / "chat_template.jinja").read_text() == tiny.CHAT_TEMPLATE
    assert (done.folder / "tokenizer.model").read_bytes() == b"pieces"


async def test_a_trainers_leftovers_and_an_editors_byte_order_mark_change_nothing(quantize, folder, tiny_model):
    config(auto_map={}, attn_implementation="someone/kernel", _attn_implementation_internal="someone/kernel")(folder)
    tensors(lambda state: state.update({"v_head.summary.weight": torch.ones(1, 64)}))(folder)
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    done = await quantize(folder, check=True)
    assert (done.folder / WEIGHTS).read_bytes() == ((await quantize(tiny_model)).folder / WEIGHTS).read_bytes()
    assert "someone" not in (done.folder / "config.json").read_text()


async def test_gemma_2_is_never_marked_as_float16(quantize, tmp_path):
    done = await quantize(tiny.save(tmp_path / "model", tiny.model("gemma2", head_dim=16).half()))
    assert json.loads((done.folder / "config.json").read_text())["dtype"] == "bfloat16"


@given(st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_a_header_with_any_damage_is_read_within_the_file_or_refused(tiny_model, place, junk):
    content = (tiny_model / WEIGHTS).read_bytes()
    (path := tiny_model.parent / "damaged").write_bytes(content[:place] + junk + content[place + len(junk) :])
    try:
        assert all(
            0 < entry.offset <= entry.offset + entry.size <= len(content) for entry in read_header(path).values()
        )
    except PermanentError as error:
        assert "again" in str(error)
