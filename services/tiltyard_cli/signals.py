"""Turns Ctrl-C and SIGTERM into an orderly stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine
from typing import Any

from tiltyard_tasks import until_first_ends


def until_signalled(main: Callable[[], Coroutine[Any, Any, None]]) -> bool:
    """Run `main`, and return whether a signal stopped it. A second Ctrl-C exits at once."""

    async def guarded() -> bool:
        stop = asyncio.Event()

        def on_signal(number: int) -> None:
            if stop.is_set() and number == signal.SIGINT:
                os._exit(128 + number)
            stop.set()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
                asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        await until_first_ends(main(), stop.wait())
        return stop.is_set()

    return asyncio.run(guarded())
