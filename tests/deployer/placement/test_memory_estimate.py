import pytest

from tiltyard.events import ModelFacts
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate, estimate_memory
from tiltyard_settings import Settings

GB = 1e9
NEMO = {
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_size": 5120,
}


def test_the_estimate_follows_the_engine_and_the_stated_head_size():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=12 * 10**9, size_bytes=13 * 10**9)
    kv_cache_bytes = 2 * 40 * 8 * 128 * 2 * 16384
    assert estimate_memory(model, NEMO, 0, Settings(engine="server"), True) == MemoryEstimate(
        13 * GB + kv_cache_bytes, 0, 32
    )
    assert estimate_memory(model, NEMO, 0, Settings(engine="torch"), True) == MemoryEstimate(
        24.5 * GB + kv_cache_bytes, 0, 1
    )


def test_the_sandbox_counts_only_against_the_hosts_memory():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=1, size_bytes=GB)
    on_gpu, on_cpu = (estimate_memory(model, {}, 0, Settings(engine="torch"), on_gpu) for on_gpu in (True, False))
    assert on_cpu.total_bytes - on_gpu.total_bytes == pytest.approx(60e6, rel=0.01)
