"""The child's side of `fork_client`: imports what is asked for, and forks a child that then runs a module.

It runs no model and starts no thread, which a fork would lose. It never reads a child's command or environment, so
one child's token is not in the memory of the next.
"""

import fcntl
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.fork_client import REQUEST_BYTES, fork_server
from tiltyard_process.lifeline import end_with_lifeline

_MAX_DESCRIPTORS = 16


def _serve(control: socket.socket) -> list[int]:
    """Returns only in a child, with the descriptors that were sent for it."""
    channels: dict[int, Connection] = {}

    def report_exits(*_: object) -> None:
        for pid in list(channels):
            # A second signal's handler may have run inside this one, or the parent may not care for the status.
            with suppress(ChildProcessError, ConnectionError):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with channels.pop(pid) as channel:
                        channel.send(os.waitstatus_to_exitcode(status))

    signal.signal(signal.SIGCHLD, report_exits)
    while True:
        module, descriptors, _, _ = socket.recv_fds(control, REQUEST_BYTES, _MAX_DESCRIPTORS)
        if not module:
            os._exit(0)
        with garbage_collection_paused(), suppress(Exception):  # The child meets the same error, and reports it.
            import_module(module.decode().strip())
        pid = os.fork()
        if pid == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            control.close()
            for inherited in channels.values():
                inherited.close()
            return descriptors
        channel = Connection(descriptors.pop(1))
        with suppress(ConnectionError):
            channel.send(pid)
        channels[pid] = channel
        report_exits()  # It may have ended before it was among the channels.
        for descriptor in descriptors:
            os.close(descriptor)


def _moved(descriptor: int, lowest: int) -> int:
    copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, lowest)
    os.close(descriptor)
    return copy


def _run_child(descriptors: list[int]) -> None:
    os.setsid()
    with Connection(os.dup(descriptors[1])) as channel:
        command, environment, folder, numbers = channel.recv()
    # All go out of the way first, since one may have the number that another is to get. The channel stays open.
    control, _, *passed = [_moved(descriptor, max(numbers) + 1) for descriptor in descriptors]
    for descriptor, number in zip(passed, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    fork_server.control = socket.socket(fileno=control)
    os.chdir(folder)
    if sys.platform == "linux":  # On macOS, even its import starts system libraries that crash after a fork.
        from setproctitle import setproctitle

        setproctitle(" ".join(command))  # For `ps`. It finds its room through the environment, so that changes later.
    os.environ.clear()
    os.environ.update(environment)
    for name in sys.modules.keys() & {"torch", "numpy.random"}:
        sys.modules[name].seed()  # Every child would draw the same numbers. Python's own `random` sees to itself.
    sys.argv = command[command.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    end_with_lifeline()
    _run_child(_serve(socket.socket(fileno=int(sys.argv[1]))))
