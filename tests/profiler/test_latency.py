import pytest

from tests.support.generations import ENCODER
from tiltyard_modeling.prompt_builder import build_prompt
from tiltyard_profiler.latency import summarize, throughput_at_target
from tiltyard_profiler.workload import long_chat


@pytest.mark.parametrize(
    ("means", "expected"),
    [([1.7, 5.7], 0.54), ([3.7, 5], 0.27), ([1, 2], None), ([4], None), ([], None), ([3, 4, 3, 9], 0.65)],
)
def test_throughput_is_interpolated_within_the_measured_range(means, expected):
    levels = [summarize(2 * place + 1, [mean], 1) for place, mean in enumerate(means)]
    assert throughput_at_target(levels) == expected


def test_the_chats_fill_the_context_and_share_no_beginning():
    first, second = (build_prompt(ENCODER, long_chat(0, 1024), None, 1024).ids for _ in range(2))
    assert len(first) > 700 and first[:16] != second[:16]
