"""Writing a shard in blocks."""

import pytest

from tests.support.quantizer import UP_PROJ, WEIGHTS, edit_tensors
from tiltyard.errors import PermanentError


async def test_blocks_of_any_size_give_the_same_file(quantize, tiny_model, monkeypatch):
    whole = await quantize(tiny_model, "q4")
    monkeypatch.setattr("tiltyard_quantizer.quantize.shard_writer.BLOCK_BYTES", 1000)
    in_blocks = await quantize(tiny_model, "q4")
    assert (in_blocks.folder / WEIGHTS).read_bytes() == (whole.folder / WEIGHTS).read_bytes()


@pytest.mark.parametrize("name", [UP_PROJ, "model.norm.weight"])
async def test_a_weight_that_is_not_a_number_is_refused_by_name(quantize, folder, name):
    edit_tensors(lambda state: state[name].view(-1)[5].fill_(float("nan")))(folder)
    with pytest.raises(PermanentError, match=f"{name} has NaN or infinite weights"):
        await quantize(folder)
