import pytest

from tiltyard_profiler.latency import summarize, throughput_at_target


@pytest.mark.parametrize(
    ("means", "expected"),
    [([1.7, 5.7], 0.54), ([3.7, 5], 0.27), ([1, 2], None), ([4], None), ([], None), ([3, 4, 3, 9], 0.65)],
)
def test_throughput_is_interpolated_within_the_measured_range(means, expected):
    levels = [summarize(2 * index + 1, [mean], 1) for index, mean in enumerate(means)]
    assert throughput_at_target(levels) == expected
