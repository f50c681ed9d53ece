"""These tests run a real vLLM, on a CPU or a GPU. `make test-vllm VLLM=/path/to/vllm` names its program."""

import os
import shlex
import shutil

import pytest

from tiltyard_process.settings.model import VLLM


@pytest.fixture
def on_vllm(end_to_end, settings):
    """The default command. Compiling would take minutes for each model, unless VLLM_OPTIONS is set to allow it."""
    program = shutil.which(os.environ.get("VLLM", "vllm"))
    assert program, "There is no such program. Name vLLM's as in `make test-vllm VLLM=/opt/vllm/bin/vllm`."
    options = os.environ.get("VLLM_OPTIONS", "--enforce-eager")
    command = f"{shlex.quote(program)}{VLLM.removeprefix('vllm')} {options}"
    return settings.model_copy(update={"engine": "server", "server_command": command})
