"""Sends a request again under one `Idempotency-Key` until its outcome is known, so that it takes effect once."""

import logging
from collections.abc import Callable
from typing import Any

import httpx
from tenacity import RetryCallState, RetryError, Retrying, stop_before_delay, wait_random_exponential

from tiltyard.errors import ApiError, TiltyardError

log = logging.getLogger(__name__)

# The gateway answers 503 when it cannot tell whether the request took effect. The other two come from a proxy.
_UNDECIDED_STATUSES = (502, 503, 504)
_RATE_LIMITED = 429
_BROKEN_OFF = (
    httpx.ReadError,
    httpx.WriteError,
    httpx.ReadTimeout,
    httpx.WriteTimeout,
    httpx.RemoteProtocolError,
)
_PAUSES = wait_random_exponential(multiplier=2, min=0.5, max=10)
"""They are random, so that the clients of a burst do not all come back at once."""


def until_decided(send: Callable[[], Any], key: str, retry_for: float) -> Any:
    """Call `send`, which must carry `key`, until it succeeds or is refused, for at most `retry_for` seconds."""

    def announce(state: RetryCallState) -> None:
        if state.attempt_number == 1:
            log.warning("Tiltyard has not confirmed the request. Asking again, for up to %g s.", retry_for)

    retrying = Retrying(retry=_is_undecided, wait=_PAUSES, stop=stop_before_delay(retry_for), before_sleep=announce)
    try:
        return retrying(send)
    except RetryError as exhausted:
        error = exhausted.last_attempt.exception()
    advice = f"It may still take effect. To find out, send it again with the idempotency key {key}."
    # The gateway's own message names the key when it knows that the request is on its way.
    message = str(error) if key in str(error) else f"{error} {advice}"
    raise (ApiError(error.status, message) if isinstance(error, ApiError) else TiltyardError(message)) from error


def _is_undecided(state: RetryCallState) -> bool:
    """A first attempt that was turned away did nothing. A later one says nothing about those before it."""
    error = state.outcome.exception() if state.outcome else None
    is_repeat = state.attempt_number > 1
    if isinstance(error, ApiError):
        return error.status in _UNDECIDED_STATUSES or (is_repeat and error.status == _RATE_LIMITED)
    if isinstance(error, TiltyardError):
        return is_repeat or isinstance(error.__cause__, _BROKEN_OFF)
    return False
