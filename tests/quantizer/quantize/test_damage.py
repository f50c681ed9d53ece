"""The damage report and its limit."""

import pytest

from tiltyard.errors import PermanentError
from tiltyard_quantizer.quantize.damage import text_count_for


async def test_too_much_damage_fails_and_names_a_gentler_profile(quantize, folder, tmp_path):
    with pytest.raises(PermanentError, match=r"KL divergence of .* over the limit of 1e-06 .* use the profile s0"):
        await quantize(folder, "q4", check=True, max_kl_q4=1e-6)
    assert list(tmp_path.glob("*out-*")) == []


def test_a_larger_model_reads_fewer_texts_but_always_one():
    assert [text_count_for(round(billions * 1e9)) for billions in (0.135, 1, 4, 12, 400)] == [8, 8, 2, 1, 1]
