import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.errors import PermanentError
from tiltyard.events import ModelFacts
from tiltyard_deployer.placement.gpu_selection import choose_gpus, place
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate
from tiltyard_settings import Settings

GB = 1e9
estimates = st.builds(MemoryEstimate, st.floats(0, 60 * GB), st.sampled_from([0, 2 * GB]), st.sampled_from([1, 6, 32]))


@given(st.lists(estimates, max_size=12), st.lists(st.floats(4 * GB, 80 * GB), min_size=1, max_size=8))
def test_no_device_is_ever_overfilled(requests, capacities):
    placements = []
    for memory in requests:
        if placement := place(memory, capacities, placements):
            assert memory.attention_heads % len(set(placement.devices)) == 0
            placements.append(placement)
    assert all(
        sum(placement.bytes_on(device) for placement in placements) <= capacity + 1
        for device, capacity in enumerate(capacities)
    )


def test_small_models_share_a_device_and_only_a_large_one_is_spread():
    capacities = [20 * GB, 24 * GB]
    small = MemoryEstimate(7 * GB, attention_heads=32)
    first = place(small, capacities, [])
    second = place(small, capacities, [first])
    assert (first.devices, second.devices, place(small, capacities, [first, second]).devices) == ((0,), (0,), (1,))
    assert place(MemoryEstimate(30 * GB, attention_heads=32), capacities, []).devices == (0, 1)
    assert place(MemoryEstimate(30 * GB), capacities, []) is None


def test_a_model_that_no_row_takes_is_refused():
    model = ModelFacts(artifact="key", architecture="Llama", num_parameters=12 * 10**9, size_bytes=1)
    config = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 40}
    with pytest.raises(PermanentError, match="TILTYARD_GPU_TABLE"):
        choose_gpus(model, config, Settings(gpu_table=[{"gpu": "A", "memory_gb": 99, "profiles": ["q4"]}]))
