"""What people really submit."""

import json

import torch

from tests.support import tiny
from tests.support.quantizer import WEIGHTS, edit_config, edit_tensors, load_with_transformers


async def test_only_what_the_index_names_is_fetched_and_the_tokenizers_files_are_carried(quantize, hub, tmp_path):
    source = tiny.save(tmp_path / "model", max_shard_size="200KB")
    hub.push("team/model", source, **{"consolidated.safetensors": b"x" * 999, "tokenizer.model": b"pieces"})
    result = await quantize("team/model")
    assert (
        "consolidated.safetensors" not in hub.sent
        and result.report.num_parameters == load_with_transformers(source).num_parameters()
    )
    assert (result.folder / "chat_template.jinja").read_text() == tiny.CHAT_TEMPLATE
    assert (result.folder / "tokenizer.model").read_bytes() == b"pieces"


async def test_a_trainers_leftovers_and_an_editors_byte_order_mark_change_nothing(quantize, folder, tiny_model):
    edit_config(auto_map={}, attn_implementation="someone/kernel", _attn_implementation_internal="someone/kernel")(
        folder
    )
    edit_tensors(lambda state: state.update({"v_head.summary.weight": torch.ones(1, 64)}))(folder)
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    result = await quantize(folder, check=True)
    assert (result.folder / WEIGHTS).read_bytes() == ((await quantize(tiny_model)).folder / WEIGHTS).read_bytes()
    assert "someone" not in (result.folder / "config.json").read_text()


async def test_gemma_2_is_never_marked_as_float16(quantize, tmp_path):
    result = await quantize(tiny.save(tmp_path / "model", tiny.model("gemma2", head_dim=16).half()))
    assert json.loads((result.folder / "config.json").read_text())["dtype"] == "bfloat16"
