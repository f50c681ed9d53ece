import pytest

from tiltyard.states import ModelFacts
from tiltyard_deployer.placement.allocator import DeviceAllocator
from tiltyard_deployer.placement.gpu_selection import choose_gpus
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate, estimate_memory
from tiltyard_modeling.hardware.discovery import Gpu
from tiltyard_process.settings import Settings

GB = 1e9
NEMO = {
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_size": 5120,
}
LONG_NEMO = NEMO | {"max_position_embeddings": 131_072}


def test_the_estimate_follows_the_engine_and_the_stated_head_size():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=12 * 10**9, size_bytes=13 * 10**9)
    kv_cache_bytes = 2 * 40 * 8 * 128 * 2 * 16384
    on_vllm = estimate_memory(model, NEMO, 0, Settings(engine="server"), True)
    assert (on_vllm.model_bytes, on_vllm.cache_bytes) == (13 * GB, kv_cache_bytes)
    assert 1 * GB < on_vllm.working_bytes < 2 * GB
    on_torch = estimate_memory(model, NEMO, 0, Settings(engine="torch"), True)
    assert on_torch == MemoryEstimate(24 * GB, cache_bytes=kv_cache_bytes + 0.5 * GB, context=on_vllm.context)
    with_lora = estimate_memory(
        model, NEMO | {"model_type": "mistral", "intermediate_size": 14336}, 0, Settings(engine="server"), True
    )
    rank_16_parameters = 57_016_320  # As peft counts them.
    assert with_lora.working_bytes - on_vllm.working_bytes == 4 * (4 * rank_16_parameters) * 2


def test_a_cache_is_copied_once_there_are_more_gpus_than_key_value_heads():
    memory = MemoryEstimate(0, attention_heads=32, kv_heads=2, cache_bytes=8 * GB)
    assert [memory.cache_bytes_per_device(count) / GB for count in (1, 2, 4)] == [8, 4, 4]


def test_linear_attention_has_a_state_for_each_of_vllms_sequences():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=1, size_bytes=1)
    sizes = {"linear_num_value_heads": 32, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    hybrid = NEMO | sizes | {"layer_types": ["linear_attention"] * 30 + ["full_attention"] * 10}
    plain, with_states = (estimate_memory(model, c, 0, Settings(engine="server"), True) for c in (NEMO, hybrid))
    assert with_states.cache_bytes - plain.cache_bytes == 128 * 30 * 32 * 128 * 128 * 4


def test_the_sandbox_counts_only_against_the_hosts_memory():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=1, size_bytes=GB)
    on_gpu, on_cpu = (estimate_memory(model, {}, 0, Settings(engine="torch"), on_gpu) for on_gpu in (True, False))
    assert on_cpu.total_bytes - on_gpu.total_bytes == pytest.approx(60e6, rel=0.01)


def in_groups_of(size):
    return {"quantization_config": {"config_groups": {"group_0": {"weights": {"group_size": size}}}}}


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({}, [1, 2, 4, 8, 16]),
        ({"num_attention_heads": 96}, [1, 2, 4, 8, 16]),
        ({"intermediate_size": 29_568}, [1, 2, 4, 8, 16]),
        ({"intermediate_size": 29_568} | in_groups_of(None), [1, 2, 4, 8, 16]),
        ({"intermediate_size": 29_568} | in_groups_of(64), [1, 2]),
        ({"intermediate_size": 29_568} | in_groups_of(128), [1]),
        ({"moe_intermediate_size": 768} | in_groups_of(128), [1, 2]),
    ],
)
def test_a_model_is_spread_only_so_that_vllm_can_cut_its_heads_and_its_groups(changes, counts):
    model = ModelFacts(artifact="a", architecture="M", num_parameters=1, size_bytes=1)
    memory = estimate_memory(model, NEMO | changes, 0, Settings(engine="server"), True)
    assert [count for count in range(1, 17) if memory.can_spread_over(count)] == counts


@pytest.mark.parametrize("engine", ["torch", "server"])
async def test_a_context_is_longer_only_where_memory_is_spare(engine):
    async def length_in(gigabytes, config=LONG_NEMO, **ceilings):
        settings = Settings(engine=engine, serving_memory_gb=gigabytes, worker_gpu_gb=0, **ceilings)
        allocator = DeviceAllocator(settings, [Gpu("GPU-0", "NVIDIA H200", 141 * GB)])
        placement = await allocator.allocate("a", estimate_memory(model, config, 0, settings, True), None)
        assert placement.bytes_on(0) <= gigabytes * GB
        return placement.memory.context.length

    model = ModelFacts(artifact="a", architecture="M", num_parameters=12 * 10**9, size_bytes=13 * 10**9)
    earlier_ceilings = Settings(engine=engine, max_input_tokens=4096, max_output_tokens=512)
    just_enough = estimate_memory(model, LONG_NEMO, 0, earlier_ceilings, True).total_bytes / GB + 1e-6
    assert await length_in(just_enough) == 14_336 < await length_in(40) < await length_in(80) == 32_768 + 4096
    assert await length_in(80, NEMO | {"max_position_embeddings": 8192}) == 8192
    assert await length_in(just_enough + 4, max_input_tokens=32_000, max_output_tokens=1000) == 33_000


def test_a_pod_serves_the_context_that_its_gpu_holds():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=12 * 10**9, size_bytes=13 * 10**9)
    token_bytes = 2 * 40 * 8 * 128 * 2
    pods = [
        choose_gpus(model, LONG_NEMO, Settings(gpu_table=[{"gpu": "A", "count": 1, "memory_gb": gigabytes}]))
        for gigabytes in (22, 80)
    ]
    assert 14_336 < pods[0].max_length < pods[0].cache_bytes / token_bytes
    assert pods[0].max_length < pods[1].max_length == 32_768 + 4096
