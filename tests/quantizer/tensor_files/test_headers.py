"""Reading the headers of safetensors files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.quantizer import WEIGHTS
from tiltyard.errors import PermanentError
from tiltyard_quantizer.tensor_files.headers import read_header


@given(st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_a_header_with_any_damage_is_read_within_the_file_or_refused(tiny_model, place, junk):
    content = (tiny_model / WEIGHTS).read_bytes()
    path = tiny_model.parent / "damaged"
    path.write_bytes(content[:place] + junk + content[place + len(junk) :])
    try:
        assert all(0 < info.offset <= info.offset + info.size <= len(content) for info in read_header(path).values())
    except PermanentError as error:
        assert "again" in str(error)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"[" + b"[]," * 1_100_000 + b"[]]", "over 2,000,000 values"),
        (b'{"a":{"dtype":"X","data_offsets":[0,0],"shape":[' + b"9," * 100 + b"9]}}", "damaged header"),
    ],
    ids=["values", "dimensions"],
)
def test_a_header_that_would_take_unbounded_work_is_refused(tmp_path, header, message):
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(PermanentError, match=message):
        read_header(tmp_path / "model.safetensors")
