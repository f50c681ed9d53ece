from hypothesis import given
from hypothesis import strategies as st

from tiltyard_ff_scorer.judges.passages import MAX_PASSAGE_LENGTH, split_into_passages


@given(st.lists(st.sampled_from(["word", "end.", "x" * 400, "\n", "safe,", "ok!"]), max_size=200))
def test_passages_are_short_and_leave_nothing_out(words):
    text = " ".join(words)
    passages = split_into_passages(text)
    assert all(0 < len(passage) <= MAX_PASSAGE_LENGTH for passage in passages)
    assert "".join("".join(passages).split()).startswith("".join(text.split()))
