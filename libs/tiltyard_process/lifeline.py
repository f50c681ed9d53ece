"""The child's side of the lifeline. As a script, it holds the lifeline for a program that knows nothing of it."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable


def when_orphaned(react: Callable[[], object] = lambda: os._exit(1)) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        react()

    threading.Thread(target=watch, daemon=True).start()


def end_with_lifeline() -> None:
    """For a process that must start no thread, or may never let one run: Linux itself ends it, with SIGIO."""
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def _run_with_lifeline(command: list[str]) -> int:
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def stop() -> None:
        program.terminate()
        timer = threading.Timer(10, program.kill)
        timer.daemon = True
        timer.start()

    signal.signal(signal.SIGTERM, lambda *_: stop())
    when_orphaned(stop)
    return program.wait()


if __name__ == "__main__":
    sys.exit(_run_with_lifeline(sys.argv[1:]))
