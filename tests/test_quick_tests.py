"""A test that is not marked slow cannot use what a fresh clone lacks, even where it is installed."""

import asyncio
import os
import subprocess

import httpx
import pytest

from tests.support import servers
from tiltyard_process.settings import Settings


def refused(what):
    return pytest.raises(pytest.fail.Exception, match=f"A quick test may not use the {what}.*Mark it `slow`")


async def test_a_quick_test_gets_no_program():
    with refused("program llama-server"):
        servers.program("llama-server")
    with refused("program true"):
        subprocess.run(["true"])
    with refused("program true"):
        await asyncio.create_subprocess_exec("true")


def test_a_quick_test_gets_no_download():
    with refused("host hub.invalid"):
        httpx.get("http://hub.invalid", trust_env=False)
    with pytest.raises(httpx.TransportError):
        httpx.get(os.environ["HF_ENDPOINT"], trust_env=False)
    assert list(Settings().cache_dir.iterdir()) == []


def test_a_fixture_that_takes_outside_makes_its_test_slow(nats_program, request):
    assert request.node.get_closest_marker("slow")
    assert subprocess.check_output([nats_program, "-v"]).startswith(b"nats-server")


@pytest.mark.slow
def test_only_an_e2e_test_gets_a_real_model_or_kubernetes():
    with pytest.raises(pytest.fail.Exception, match="does not fetch kubectl"):
        servers.program("kubectl")
    with pytest.raises(httpx.TransportError):
        httpx.get(os.environ["HF_ENDPOINT"], trust_env=False)
    assert list(Settings().cache_dir.iterdir()) == []


def test_a_fixture_that_takes_end_to_end_marks_its_test(end_to_end, request):
    assert request.node.get_closest_marker("e2e") and request.node.get_closest_marker("slow")
