"""A forked child must behave as one that was started in the usual way, so most of these run on both."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import closing
from subprocess import PIPE

import psutil
import pytest

from tests.support.commands import is_alive
from tests.support.waiting import eventually
from tiltyard.errors import TransientError
from tiltyard_process import fork_client
from tiltyard_process.child import python_module, start_child

pytestmark = pytest.mark.skipif(not fork_client.can_fork(), reason="children are forked only on Linux without a GPU")

PROGRAM = """
import os, sys, time
import slow_import
from tiltyard_process.lifeline import when_orphaned

when_orphaned()
exec(sys.argv[1])
"""
PARENT = """
import asyncio
from tiltyard_process.child import python_module, start_child
from tiltyard_process.fork_client import forking_children

async def main():
    with forking_children():
        async with start_child(python_module("program", "time.sleep(600)"), preload="slow_import"):
            async with start_child(python_module("program", "pass"), preload="endless_import"):
                pass

asyncio.run(main())
"""
INTERRUPTED = """
import asyncio, collections, signal
from tiltyard_process.fork_client import forking_children
from tiltyard_process.rpc_client import UnimportedClass, RemoteObject

async def main():
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    preloaded = UnimportedClass("collections", "deque")
    async with RemoteObject(preloaded, [1]) as forked, RemoteObject(collections.deque, [1]) as started:
        await asyncio.gather(forked.start(), started.start())
        print(flush=True)
        await interrupted.wait()
        print(await forked.call(preloaded.pop), await started.call(preloaded.pop))

with forking_children():
    asyncio.run(main())
"""
SANDBOXED = """
import os
from tiltyard_process.sandbox import Sandbox

def look_around():
    return os.getenv("TOKEN"), os.getpid(), IMPORTER

IMPORTER = os.getpid()
SANDBOX = Sandbox(look_around, memory=2**26)
"""
WAIT = "print(os.getpid(), slow_import.IMPORTER); time.sleep(600)"


@pytest.fixture(autouse=True)
def own_server(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "slow_import.py").write_text("import os\nIMPORTER = os.getpid()")
    (tmp_path / "endless_import.py").write_text(f"import time\nopen({str(tmp_path / 'began')!r}, 'w')\ntime.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with closing(fork_client.ForkServer()) as server:
        server.forks_children = True
        monkeypatch.setattr("tiltyard_process.child.fork_server", server)
        yield


@pytest.fixture(params=["slow_import", None], ids=["forked", "not forked"])
def preload(request):
    return request.param


def start(code, preload="slow_import", **options):
    return start_child(python_module("program", code), preload=preload, **options)


async def output_of(code, preload="slow_import", **options):
    async with start(code, preload, **options) as child:
        await child.wait()
    return list(child.lines)


async def child_and_importer(child):
    [line] = await eventually(lambda: child.lines)
    return [psutil.Process(int(pid)) for pid in line.split()]


async def test_children_share_one_import_and_nothing_else():
    code = "import numpy; print(slow_import.IMPORTER); print(numpy.random.random()); print(os.getenv('OWN'))"
    await output_of("pass", "numpy.random")
    first = await output_of(code, environment={"OWN": "first"})
    second = await output_of(code)
    assert first[0] == second[0] and first[1] != second[1]
    assert (first[2], second[2]) == ("first", "None")


async def test_a_child_has_its_command_its_session_its_sockets_and_no_secret(preload, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden")
    ours, theirs = socket.socketpair()
    code = f"os.write({theirs.fileno()}, os.getenv('AWS_SECRET_ACCESS_KEY', 'absent').encode()); {WAIT}"
    with ours, theirs:
        async with start(WAIT, preload), start(code, preload, pass_fds=[theirs.fileno()]) as child:
            process, _ = await child_and_importer(child)
            assert ours.recv(10) == b"absent" and "hidden" not in process.environ().values()
            assert " ".join(process.cmdline()) == " ".join(python_module("program", code))
            assert os.getsid(process.pid) == process.pid
            assert process.num_fds() == (6 if preload else 4), "only its own, and a forked one's two to the server"
    assert await child.wait() == "was ended by signal 15" and not is_alive(process)


@pytest.mark.parametrize(
    ("code", "ending", "last_line"),
    [
        ("print('bye'); sys.exit(7)", "exited with status 7", "bye"),
        ("1 / 0", "exited with status 1", "ZeroDivisionError: division by zero"),
        ("print('bye'); os.kill(os.getpid(), 9)", "was killed (SIGKILL), perhaps for lack of memory", "bye"),
    ],
)
async def test_a_child_says_how_it_ended(preload, code, ending, last_line):
    async with start(code, preload) as child:
        assert (await child.wait(), child.lines[-1]) == (ending, last_line)


async def test_a_stopped_child_is_killed():
    async with start(WAIT, grace=0.1) as child:
        process, _ = await child_and_importer(child)
        process.suspend()
        await eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    assert "SIGKILL" in await child.wait()


async def test_a_sandbox_shares_the_import_but_not_the_childs_token_and_ends_with_it(tmp_path):
    (tmp_path / "sandboxed.py").write_text(SANDBOXED)
    code = "import sandboxed; print(*sandboxed.SANDBOX.call(10)); time.sleep(600)"
    async with start(code, "sandboxed", environment={"TOKEN": "the child's"}) as child:
        [line] = await eventually(lambda: child.lines)
        token, worker, importer = line.split()
        worker = psutil.Process(int(worker))
        assert (token, worker.ppid()) == ("None", int(importer))
    assert await eventually(lambda: not is_alive(worker), timeout=20)


async def test_on_macos_neither_the_server_nor_its_child_loads_setproctitle(tmp_path):
    (tmp_path / "as_on_macos.py").write_text("import sys\nsys.platform = 'darwin'")
    assert await output_of("print('setproctitle' in sys.modules)", "as_on_macos") == ["False"]


async def test_an_import_that_fails_is_reported_by_the_child():
    assert (await output_of("import missing", "missing"))[-1] == "ModuleNotFoundError: No module named 'missing'"


async def test_children_outlive_a_killed_server_and_the_next_gets_a_new_one():
    async with start(WAIT) as first:
        process, server = await child_and_importer(first)
        server.kill()
        await eventually(lambda: not is_alive(server))
        async with start(WAIT) as second:
            forked, new_server = await child_and_importer(second)
            assert new_server not in (server, forked)
        assert is_alive(process) and first.status is None
    assert first.status == fork_client.UNKNOWN_STATUS
    await eventually(lambda: not is_alive(process))  # It closes its descriptors a moment before it ends.


async def test_a_server_that_hangs_or_dies_in_an_import_is_named_and_replaced(tmp_path, monkeypatch):
    (tmp_path / "fatal_import.py").write_text("import os\nos._exit(1)")
    with monkeypatch.context() as impatient, pytest.raises(TransientError, match="s to import endless_import"):
        impatient.setattr(fork_client, "FORK_SECONDS", 0.1)
        await output_of("pass", "endless_import")
    with pytest.raises(TransientError, match="died while it imported fatal_import"):
        await output_of("pass", "fatal_import")
    assert await output_of("print('again')") == ["again"]


def test_no_child_is_forked_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(fork_client, "_GPU_DRIVERS", ["/dev/null"])
    with fork_client.forking_children():
        assert not fork_client.fork_server.forks_children


async def test_ctrl_c_reaches_only_the_parent():
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", INTERRUPTED, stdout=PIPE, process_group=0)
    await parent.stdout.readline()
    os.killpg(parent.pid, signal.SIGINT)
    assert await parent.communicate() == (b"1 1\n", None)


async def test_the_server_and_its_children_end_with_a_killed_parent_even_during_an_import(tmp_path):
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", PARENT)
    await eventually((tmp_path / "began").exists)
    children = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    await parent.wait()
    assert len(children) == 2
    assert await eventually(lambda: not any(map(is_alive, children)), timeout=20)
