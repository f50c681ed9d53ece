"""What training tools leave behind in a checkpoint."""

import json
import shutil

import pytest
import torch

from tests.support import tiny
from tests.support.quantizer import UP_PROJ, WEIGHTS, edit_config, edit_tensors, load_with_transformers
from tiltyard.errors import PermanentError
from tiltyard.upload_selection import select_files


def renamed(rename):
    def edit(state):
        for name in list(state):
            state[rename(name)] = state.pop(name)

    return edit_tensors(edit)


def with_tensor(name):
    return edit_tensors(lambda state: state.update({name: torch.ones(4, 64)}))


def without_tokenizer(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()


ACCEPTED = {
    "torch.compile": (renamed("_orig_mod.{}".format), None),
    "DeepSpeed round torch.compile": (renamed("module._orig_mod.{}".format), None),
    "FSDP": (
        renamed(lambda name: name.replace(".mlp.", "._fsdp_wrapped_module._checkpoint_wrapped_module.mlp.")),
        None,
    ),
    "PEFT": (renamed(lambda name: "base_model.model." + name.replace("q_proj", "q_proj.base_layer")), None),
    "a value head": (with_tensor("v_head.summary.weight"), "without v_head.summary.weight, so that is left out"),
    "a wrapper's architecture": (edit_config(architectures=["FSDPLlamaForCausalLM"]), None),
    "the headless architecture": (edit_config(architectures=["LlamaModel"]), None),
    "a 4-bit config": (
        edit_config(quantization_config={"quant_method": "bitsandbytes"}),
        "the weights are not quantized",
    ),
    "a tie that training broke": (edit_config(tie_word_embeddings=True), "their weights differ"),
    "older shards": (lambda folder: (folder / "old.safetensors").touch(), "and not from old.safetensors"),
}
REFUSED = {
    "an unknown wrapper": (renamed("policy.net.{}".format), "names have the prefix 'policy.net.'"),
    "unmerged LoRA": (with_tensor(UP_PROJ.replace("weight", "lora_A.default.weight")), "adapter that is not merged"),
    "a resized vocabulary": (edit_config(vocab_size=500), "Correct vocab_size in config.json"),
    "pruned layers": (edit_config(num_hidden_layers=3), "It has 2 layers. Set num_hidden_layers"),
    "biases": (edit_config(attention_bias=True), "attention_bias"),
    "a head that is tied": (edit_tensors(lambda state: state.pop("lm_head.weight")), "set tie_word_embeddings"),
    "no tokenizer": (without_tokenizer, r"^It has no tokenizer files\. Save"),
}


@pytest.mark.parametrize("case", ACCEPTED)
async def test_a_leftover_changes_nothing_in_the_artifact(quantize, folder, case):
    leave, notice = ACCEPTED[case]
    clean = await quantize(folder)
    leave(folder)
    result = await quantize(folder, check=True)
    for name in (WEIGHTS, "config.json"):
        assert (result.folder / name).read_bytes() == (clean.folder / name).read_bytes()
    assert result.report.damage and (notice is None or any(notice in line for line in result.lines))


@pytest.mark.parametrize("case", REFUSED)
async def test_a_refusal_names_the_real_cause(quantize, folder, case):
    leave, cause = REFUSED[case]
    leave(folder)
    with pytest.raises(PermanentError, match=cause):
        await quantize(folder)


async def test_a_tied_head_that_is_stored_twice_stays_tied(quantize, folder):
    edit_config(tie_word_embeddings=True)(folder)
    edit_tensors(lambda state: state.update({"lm_head.weight": state["model.embed_tokens.weight"].clone()}))(folder)
    result = await quantize(folder)
    assert json.loads((result.folder / "config.json").read_text())["tie_word_embeddings"]


async def test_an_adapter_of_a_compiled_model_is_merged_as_a_plain_one_is(quantize, folder, tmp_path, monkeypatch):
    adapter = tiny.adapter(tmp_path / "adapter", folder)
    plain = load_with_transformers((await quantize(adapter, "none")).folder).state_dict()
    monkeypatch.setattr("tests.support.quantizer.WEIGHTS", "adapter_model.safetensors")
    renamed(lambda name: name.replace("base_model.model.", "base_model.model._orig_mod."))(adapter)
    compiled = load_with_transformers((await quantize(adapter, "none")).folder).state_dict()
    assert all(torch.equal(plain[name], compiled[name]) for name in plain)


async def test_an_adapter_beside_full_weights_is_ambiguous(quantize, folder, tmp_path):
    shutil.copytree(tiny.adapter(tmp_path / "adapter", folder), folder, dirs_exist_ok=True)
    with pytest.raises(PermanentError, match=r"is ambiguous.*Remove adapter_config\.json"):
        await quantize(folder)
    with pytest.raises(PermanentError, match="is ambiguous"):
        select_files(folder)


@pytest.mark.parametrize(
    "damage", [without_tokenizer, lambda folder: (folder / WEIGHTS).write_text("?"), shutil.rmtree]
)
async def test_a_fault_of_an_adapters_base_is_blamed_on_it(quantize, folder, tmp_path, damage):
    adapter = tiny.adapter(tmp_path / "adapter", folder)
    damage(folder)
    with pytest.raises(PermanentError, match=f"^The adapter's base model {folder} .* cannot be used"):
        await quantize(adapter)
