import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.errors import PermanentError
from tiltyard.states import ModelFacts
from tiltyard_deployer.placement.gpu_selection import choose_gpus, place
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate, estimate_memory
from tiltyard_process.settings import Settings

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


def test_a_pod_gets_room_for_the_artifact_as_it_is_stored():
    """Layers that were left unquantized make it larger than its parameters suggest."""
    model = ModelFacts(artifact="a", architecture="M", num_parameters=35 * 10**9, size_bytes=68 * 10**9, profile="q4")
    assert choose_gpus(model, {}, Settings()).gpu == "NVIDIA-H100-80GB-HBM3"


@given(st.integers(1, 600), st.sampled_from([1, 2, 8]), st.sampled_from([12, 32, 96]))
def test_both_runtimes_give_a_model_the_same_number_of_gpus(billions, kv_heads, heads):
    model = ModelFacts(artifact="a", architecture="M", num_parameters=billions * 10**9, size_bytes=1)
    config = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": 128, "num_hidden_layers": 40}
    rows = [{"gpu": "A", "count": count, "memory_gb": 80} for count in range(1, 9)]
    settings = Settings(engine="server", gpu_table=rows)
    memory = estimate_memory(model, config, 0, settings, on_gpu=True)
    if placement := place(memory, [72 * GB] * 8, []):
        pod = choose_gpus(model, config, settings)
        assert pod.count == len(placement.devices)
        assert memory.cache_bytes_per_device(pod.count) <= pod.cache_bytes < 72 * GB - memory.model_bytes / pod.count
    else:
        with pytest.raises(PermanentError):
            choose_gpus(model, config, settings)
