import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.waiting import eventually
from tiltyard.errors import PermanentError
from tiltyard.events import ModelFacts
from tiltyard_deployer.placement.allocator import Devices, NoRoom
from tiltyard_deployer.placement.gpu_selection import Need, Place, estimate, place
from tiltyard_deployer.runtimes.command_lines import server_command
from tiltyard_hardware.discovery import Gpu
from tiltyard_settings import Settings

GB = 1e9
GPUS = [Gpu(f"GPU-{number}", "NVIDIA L4", 24 * GB) for number in range(2)]
NEMO = {
    "num_hidden_layers": 40,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_size": 5120,
}
needs = st.builds(Need, st.floats(0, 60 * GB), st.sampled_from([0, 2 * GB]), st.sampled_from([1, 6, 32]))


@given(st.lists(needs, max_size=12), st.lists(st.floats(4 * GB, 80 * GB), min_size=1, max_size=8))
def test_no_device_is_ever_overfilled(wanted, capacities):
    places = []
    for need in wanted:
        if found := place(need, capacities, places):
            assert need.heads % len(set(found.devices)) == 0
            places.append(found)
    assert all(sum(one.bytes_on(device) for one in places) <= room + 1 for device, room in enumerate(capacities))


def test_small_models_share_a_device_and_only_a_large_one_is_spread():
    capacities, small = [20 * GB, 24 * GB], Need(7 * GB, heads=32)
    first = place(small, capacities, [])
    second = place(small, capacities, [first])
    assert (first.devices, second.devices, place(small, capacities, [first, second]).devices) == ((0,), (0,), (1,))
    assert place(Need(30 * GB, heads=32), capacities, []).devices == (0, 1)
    assert place(Need(30 * GB), capacities, []) is None


def test_the_estimate_follows_the_engine_and_the_stated_head_size():
    model = ModelFacts(artifact="a", architecture="M", num_parameters=12 * 10**9, size_bytes=13 * 10**9)
    keys = 2 * 40 * 8 * 128 * 2 * 16384
    assert estimate(model, NEMO, 0, Settings(engine="server"), True) == Need(13 * GB + keys, 0, 32)
    assert estimate(model, NEMO, 0, Settings(engine="torch"), True) == Need(24.5 * GB + keys, 0, 1)


def test_the_default_command_gives_vllm_its_share(tmp_path):
    folder, config = tmp_path / "a b; {port}", {"max_position_embeddings": 2048}
    command = server_command(folder, config, "m-v1", 9, Place((1,), Need(11 * GB)), GPUS, Settings())
    options = dict(zip(command[3::2], command[4::2], strict=True))
    assert command[:3] == ["vllm", "serve", str(folder)]
    assert (options["--gpu-memory-utilization"], options["--max-model-len"], options["--port"]) == ("0.5", "2048", "9")


@pytest.mark.parametrize(
    ("command", "message"), [("serve {prot}", "did you mean 'port'"), ("serve", "should pass {port}")]
)
def test_a_wrong_template_is_refused(command, message):
    with pytest.raises(ValueError, match=message):
        Settings(server_command=command)


async def test_services_wait_in_order_and_leave_room_for_the_workers_and_a_profiler_never_waits():
    devices, lines = Devices(Settings(), GPUS[:1]), asyncio.Queue()
    with pytest.raises(PermanentError, match=r"takes about 20 GB, and the largest device has 18\.8 GB"):
        await devices.take("huge", Need(19 * GB), lines.put)
    await devices.take("a", Need(10 * GB), lines.put)
    with pytest.raises(NoRoom):
        devices.take_beside("a-profiler", "a")
    waiting = [
        asyncio.create_task(devices.take(key, Need(size * GB), lines.put)) for key, size in (("b", 10), ("c", 1))
    ]
    await eventually(lambda: lines.qsize() == 2)
    assert list(devices.places) == ["a"] and await lines.get() == ("Waiting for 11 GB of memory to be free.", True)
    await devices.give_back("a")
    await asyncio.gather(*waiting)
    devices.take_beside("c-profiler", "c")
    assert list(devices.places) == ["b", "c", "c-profiler"] and devices.hardware("b").gpu_counts == {"NVIDIA L4": 1}
