"""How long work tells whoever asked for it what it is doing."""

from collections.abc import Awaitable, Callable

LogCallback = Callable[[str], Awaitable[None]]
