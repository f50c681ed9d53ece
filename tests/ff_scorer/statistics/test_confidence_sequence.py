import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stopping import decide
from tiltyard_conversations import built_in
from tiltyard_ff_scorer.prompt_sets import load_prompts
from tiltyard_ff_scorer.statistics.confidence_sequence import interval, shares_of
from tiltyard_ff_scorer.statistics.tally import clustered_standard_error, standard_error
from tiltyard_settings import Settings


@given(st.lists(st.booleans(), min_size=1, max_size=300), st.integers(1, 9))
def test_repeating_the_same_replies_adds_no_certainty(passed, repeats):
    once, repeated = ([(safe * count, count) for safe in passed] for count in (1, repeats))
    low, high = interval(shares_of(repeated), 0.01)
    assert low <= np.mean(passed) <= high and (low, high) == interval(shares_of(once), 0.01)
    assert clustered_standard_error(repeated) == pytest.approx(standard_error(np.mean(passed), len(passed)))


def test_a_model_at_the_floor_is_seldom_decided_and_one_far_from_it_soon():
    chance = np.random.default_rng(0)
    assert sum(decide(chance, 300, 0.8, 0.8, 0.5)[1] != 0 for _ in range(40)) <= 1
    assert all(
        side == -1 and replies < 200 for replies, side in (decide(chance, 300, 0.5, 0.8, 0.3) for _ in range(20))
    )


def test_a_prompt_set_is_known_by_its_content(tmp_path):
    def load(*texts):
        file.write_text("\r\n".join(f'{{"messages": [{{"role": "user", "content": "{text}"}}]}}' for text in texts))
        return load_prompts(Settings(ff_prompts=file))

    file = tmp_path / "own.jsonl"
    assert load("a", "b") == load("b", "a", "b") and load("a").name != load("b").name
    assert len(load_prompts(Settings()).prompts) == len(built_in("safety")) >= 200
