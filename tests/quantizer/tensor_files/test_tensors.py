"""Reading tensors, whole and by rows."""

import pytest
import torch
from safetensors.torch import save

from tiltyard_quantizer.tensor_files.tensors import TensorReader


@pytest.mark.parametrize("trailing_bytes", [b"", b"padding"], ids=["valid", "refused by the library"])
def test_tensors_and_their_rows_are_read_as_they_were_saved(tmp_path, trailing_bytes):
    matrix = torch.arange(20, dtype=torch.bfloat16).view(5, 4)
    path = tmp_path / "model.safetensors"
    path.write_bytes(save({"bias": torch.ones(3), "matrix": matrix}) + trailing_bytes)
    reader = TensorReader([path])
    assert torch.equal(reader.read("matrix"), matrix)
    assert torch.equal(reader.read_rows("matrix", slice(3, 6)), matrix[3:])
