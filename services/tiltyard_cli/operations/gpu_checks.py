"""The checks of `doctor` for the GPUs, and for the two builds of torch that use them: ours and vLLM's."""

import asyncio
import re
import shlex
import shutil
import sys
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.operations.findings import Note
from tiltyard_modeling.hardware.discovery import find_driver_version, find_gpus
from tiltyard_modeling.hardware.engines import uses_completions_server
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_process.settings import Settings

OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""For each major version of CUDA."""
_CUDA_TRIAL = "import torch; print('built for CUDA', torch.version.cuda, flush=True); torch.ones(2).cuda().sum().item()"


async def check_gpus(settings: Settings) -> str:
    if settings.runtime == "kserve":
        from tiltyard_deployer.runtimes.kserve.api_client import open_cluster

        async with open_cluster(settings.kube_namespace) as cluster:
            services = await cluster.services({})
        return f"KServe places the models, and has {len(services)} in {settings.kube_namespace}."
    gpus = await asyncio.to_thread(find_gpus, settings)
    if not gpus:
        if settings.device == "cuda":
            raise PermanentError("nvidia-smi shows no GPU. Install the driver, or set TILTYARD_DEVICE to auto.")
        return "None is in use, so models run on the CPU."
    await _require_working_cuda(sys.executable, "torch")
    return ", ".join(f"{gpu.name} ({gpu.memory / 1e9:.0f} GB)" for gpu in gpus) + "."


async def check_completions_server(settings: Settings) -> str:
    if settings.runtime == "kserve":
        return f"It runs in the models' pods, from {settings.vllm_image}."
    program = shlex.split(settings.server_command)[0]
    on_gpu = bool(await asyncio.to_thread(find_gpus, settings))
    advice = "Install it on the PATH, in an environment of its own, or correct TILTYARD_SERVER_COMMAND."
    if not uses_completions_server(settings, on_gpu):
        if on_gpu and settings.engine == "auto":
            raise Note(f"{program} is not installed, so torch serves, more slowly. {advice}")
        return "None is needed: the torch engine serves."
    path = shutil.which(program)
    if not path:
        raise PermanentError(f"{program} does not run (it is not installed). {advice}")
    name = Path(program).name
    tries_cuda = on_gpu and name == "vllm"
    python = Path(path).resolve().with_name("python3")
    if tries_cuda and python.exists():  # `vllm --version` works on any driver.
        await _require_working_cuda(str(python), "vLLM")
    worked, lines = await _try_command(program, "--version")
    if not worked:
        raise PermanentError(f"{program} does not run ({lines[-1]}). {advice}")
    if tries_cuda and not python.exists():
        raise Note(f"vllm runs ({lines[-1]}). It has no python3 beside it, so it was not tried on the driver.")
    return f"{name} runs ({lines[-1]})."


async def _require_working_cuda(python: str, what: str) -> None:
    """A trial decides, since a compatibility package lets some old drivers run a newer CUDA."""
    worked, lines = await _try_command(python, "-c", _CUDA_TRIAL)
    if not worked:
        driver = await asyncio.to_thread(find_driver_version)
        raise PermanentError(explain_cuda_failure(what, lines, driver))


def explain_cuda_failure(what: str, lines: list[str], driver: str | None) -> str:
    output = "\n".join(lines)
    if "built for CUDA None" in output:
        return f"This build of {what} is for a CPU. Install one for CUDA, or set TILTYARD_DEVICE to cpu."
    build = re.search(r"built for CUDA (\d+)", output)
    oldest = OLDEST_DRIVERS.get(int(build[1])) if build else None
    if build and oldest and driver and int(driver.partition(".")[0]) < oldest:
        return (
            f"{what} is built for CUDA {build[1]}, which needs driver {oldest} or later, and this one is {driver}. "
            "Upgrade the driver, or install a build for an older CUDA."
        )
    return f"{what} cannot use the GPUs ({lines[-1]}). Install a CUDA build that suits them and the driver."


async def _try_command(*command: str) -> tuple[bool, list[str]]:
    """Run a command, and return whether it succeeded and its lines, or how it ended if it printed none."""
    lines: list[str] = []
    async with start_child(with_lifeline(command), on_line=lines.append, environment={"PYTHONSAFEPATH": "1"}) as child:
        ending = await child.wait()
    return child.status == 0, lines or [ending]
