"""Pickled checkpoints."""

from pathlib import Path

import pytest
import torch

from tests.support.quantizer import WEIGHTS, load_with_transformers
from tiltyard.errors import PermanentError


@pytest.mark.parametrize("zipped", [True, False])
async def test_a_pickled_checkpoint_gives_the_same_weights_and_nothing_else_is_fetched(
    quantize, hub, folder, tiny_model, zipped
):
    torch.save(
        load_with_transformers(folder).state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped
    )
    (folder / WEIGHTS).unlink()
    hub.push("team/model", folder, **dict.fromkeys(["training_args.bin", "optimizer.pt", "modeling_x.py"], b"x"))
    pickled = await quantize("team/model")
    plain = await quantize(tiny_model)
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
