"""Reading the headers of safetensors files."""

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
