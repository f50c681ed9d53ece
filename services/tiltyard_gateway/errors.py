"""Why a chat got no reply. The header tells workers which failures to hold against the model."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException

from tiltyard_protocols.gateway_headers import FAULT_HEADER


class ModelFault(HTTPException):
    def __init__(self, detail: str, status: int = 502) -> None:
        super().__init__(status, detail, headers={FAULT_HEADER: "model"})


class Starting(HTTPException):
    def __init__(self, submission_id: str) -> None:
        detail = f"The predictor of {submission_id} is starting. Try again in a few seconds."
        super().__init__(503, detail, headers={FAULT_HEADER: "starting", "Retry-After": "5"})


class Busy(HTTPException):
    def __init__(self, submission_id: str, seconds: str) -> None:
        detail = f"The queue of {submission_id} is full. Try again in {seconds} s."
        super().__init__(429, detail, headers={FAULT_HEADER: "busy", "Retry-After": seconds})


@asynccontextmanager
async def answering_within(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise ModelFault(f"The model timed out: no reply within {seconds:g} s", 504) from None
