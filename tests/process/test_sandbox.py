import asyncio
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from subprocess import PIPE

import psutil
import pytest

from tests.support.commands import is_alive
from tests.support.waiting import eventually
from tiltyard.errors import TiltyardError
from tiltyard_process.fork_client import ForkServer
from tiltyard_process.sandbox import LimitExceeded, Sandbox

WORKER_ID = "__import__('os').getpid()"
ENDLESS_IN_C = "sum(range(10**18))"


@pytest.fixture
def sandbox(monkeypatch):
    """With a fork server of its own, since a test kills it."""
    with closing(ForkServer()) as server, closing(Sandbox(eval, memory=2**26)) as running:
        monkeypatch.setattr("tiltyard_process.sandbox.fork_server", server)
        yield running


def test_a_call_that_passes_a_limit_or_raises_costs_only_itself(sandbox):
    with pytest.raises(LimitExceeded, match=r"took more than 0\.2 s"):
        sandbox.call(0.2, ENDLESS_IN_C)
    with pytest.raises(TiltyardError, match="ZeroDivisionError"):
        sandbox.call(10, "1 / 0")
    if psutil.LINUX:
        with pytest.raises(LimitExceeded, match="more than 64 MiB"):
            sandbox.call(10, "len('a' * 2**28)")
    assert sandbox.call(10, "1 + 1") == 2


async def test_a_slow_call_holds_up_no_quick_one(sandbox, tmp_path):
    """The slow call spins until the test lets it go. It leaves a file in each worker that it reaches."""
    spin = f"""(
        open(f"{tmp_path}/worker-{{{WORKER_ID}}}", "w").close(),
        any(iter(lambda: __import__("os").path.exists("{tmp_path}/go"), None)),
    )[1]"""
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(sandbox.call, 5, spin)
        await eventually(lambda: len(list(tmp_path.glob("worker-*"))) == 2)
        assert sandbox.call(5, "1 + 1") == 2 and not slow.done()
        (tmp_path / "go").touch()
        assert slow.result() is True


def test_threads_get_their_own_results(sandbox):
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda number: sandbox.call(10, str(number)), range(50))) == list(range(50))


async def test_killed_processes_are_replaced_and_closing_leaves_no_worker(sandbox):
    worker = psutil.Process(sandbox.call(10, WORKER_ID))
    killed = [worker.parent(), worker]
    for process in killed:
        os.kill(process.pid, signal.SIGKILL)
    await eventually(lambda: not any(map(is_alive, killed)))
    worker = psutil.Process(sandbox.call(10, WORKER_ID))
    sandbox.close()
    await eventually(lambda: not is_alive(worker))


@pytest.mark.skipif(not psutil.LINUX, reason="elsewhere a busy worker runs until its time is up")
async def test_a_busy_worker_ends_with_a_killed_parent():
    call = f"print({WORKER_ID}) or {ENDLESS_IN_C}"
    program = f"from tiltyard_process.sandbox import Sandbox; Sandbox(eval, memory=2**26).call(6000, {call!r})"
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdout=PIPE)
    worker = psutil.Process(int(await parent.stdout.readline()))
    processes = [worker.parent(), worker]
    parent.kill()
    await eventually(lambda: not any(map(is_alive, processes)), timeout=20)
    await parent.communicate()  # The worker has its pipe too, and a dying thread may still hold it open.
