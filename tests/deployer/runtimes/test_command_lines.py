from itertools import pairwise

import pytest

from tiltyard_deployer.placement.gpu_selection import Placement
from tiltyard_deployer.placement.memory_estimate import Context, MemoryEstimate
from tiltyard_deployer.runtimes.command_lines import server_command
from tiltyard_deployer.runtimes.server_address import ServerAddress
from tiltyard_modeling.hardware.discovery import Gpu
from tiltyard_process.settings import Settings

GB = 1e9
GPUS = [Gpu(f"GPU-{number}", "NVIDIA L4", 24 * GB) for number in range(2)]


def test_the_default_command_gives_vllm_its_share(tmp_path):
    folder = tmp_path / "a b; {port}"
    config = {"max_position_embeddings": 2048}
    memory = MemoryEstimate(8 * GB, cache_bytes=3 * GB, working_bytes=1 * GB, context=Context(2048))
    command = server_command(folder, config, "m-v1", ServerAddress(9), Placement((1,), memory), GPUS, Settings())
    options = dict(pairwise(command))
    assert options["--kv-cache-memory-bytes"] == "3000000000"
    assert command[:3] == ["vllm", "serve", str(folder)]
    assert (options["--gpu-memory-utilization"], options["--max-model-len"]) == ("0.5", "2048")


@pytest.mark.parametrize(
    ("command", "message"), [("serve {prot}", "did you mean 'port'"), ("serve", "should pass .*{port}")]
)
def test_a_wrong_template_is_refused(command, message):
    with pytest.raises(ValueError, match=message):
        Settings(server_command=command)
