"""The child's side of `fork_client`: imports what is asked for, and forks a child that then runs a module.

It runs no model and starts no thread, which a fork would lose. It never reads a child's command or environment, so
one child's token is not in the memory of the next.
"""

import fcntl
import os
import pickle
import runpy
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil

from tiltyard_process.fast_import import garbage_collection_paused

_MAX_REQUEST_BYTES = 4096
_MAX_DESCRIPTORS = 16


def _end_with_lifeline() -> None:
    """Has the system send SIGIO, which ends this process, when standard input closes. It needs no thread."""
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def _show_command(command: list[str]) -> None:
    """Overwrites the arguments that `ps` shows, as PostgreSQL does. What exceeds the original's length is cut off."""
    fields_from_third = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    start, end = map(int, fields_from_third[45:47])  # arg_start and arg_end in proc(5).
    text = b"\0".join(map(os.fsencode, command))[: end - start - 1]
    with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(text.ljust(end - start, b"\0"))


def _send_number(channel: socket.socket, number: int) -> None:
    with suppress(OSError):  # The parent has given up on this child.
        channel.sendall(f"{number}\n".encode())


def _serve(control: socket.socket) -> list[int]:
    """Returns only in a child, with the descriptors that were sent for it."""
    channels: dict[int, socket.socket] = {}

    def report_exits(*_: object) -> None:
        for pid in list(channels):
            with suppress(ChildProcessError):  # A second signal's handler ran inside this one.
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    with channels.pop(pid) as channel:
                        _send_number(channel, os.waitstatus_to_exitcode(status))

    signal.signal(signal.SIGCHLD, report_exits)
    while True:
        module, descriptors, _, _ = socket.recv_fds(control, _MAX_REQUEST_BYTES, _MAX_DESCRIPTORS)
        if not module:
            os._exit(0)
        with garbage_collection_paused(), suppress(Exception):  # The child meets the same error, and reports it.
            import_module(module.decode())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until the child is among the channels.
        pid = os.fork()
        if pid == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            for inherited in (control, *channels.values()):
                inherited.close()
            return descriptors
        channels[pid] = socket.socket(fileno=descriptors[0])
        _send_number(channels[pid], pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        for descriptor in descriptors[1:]:
            os.close(descriptor)


def _renumber(descriptors: list[int], numbers: list[int]) -> None:
    """Moves them all out of the way first, since one may have the number that another is to get."""
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)


def _seed_random_numbers() -> None:
    """Every child would otherwise draw the same ones. Python's own `random` sees to itself."""
    for name in ("torch", "numpy.random"):
        if module := sys.modules.get(name):
            module.seed()


def _run_module(command: list[str]) -> None:
    _show_command(command)
    sys.argv = command[command.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def _fork_sandbox_server(output: int, command: list[str], stdin: socket.socket) -> psutil.Process:
    if pid := os.fork():
        return psutil.Process(pid)
    try:
        for descriptor, number in ((stdin.fileno(), 0), (output, 1), (output, 2)):
            os.dup2(descriptor, number)
        os.closerange(3, max(int(link.name) for link in Path("/proc/self/fd").iterdir()) + 1)
        _run_module(command)
    finally:
        os._exit(1)


def _run_child(channel: int, *descriptors: int) -> None:
    os.setsid()
    # It comes before the request is read, so that no sandbox has the child's token in its memory.
    if sandbox := sys.modules.get("tiltyard_process.sandbox"):
        sandbox.start_servers_with(partial(_fork_sandbox_server, descriptors[2]))
    with os.fdopen(channel, "rb") as request:
        command, environment, folder, numbers = pickle.load(request)
    _renumber(list(descriptors), numbers)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    _seed_random_numbers()
    _run_module(command)


if __name__ == "__main__":
    _end_with_lifeline()
    _show_command(sys.orig_argv[:-1])  # The last argument only makes room for the children's commands.
    _run_child(*_serve(socket.socket(fileno=int(sys.argv[1]))))
