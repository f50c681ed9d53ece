"""Lets background work yield to live chats."""

import os

NICENESS = 15


def yield_to_predictors() -> None:
    """From now on this process takes only the CPU time that others leave. Threads that it starts later inherit that."""
    os.nice(NICENESS)
