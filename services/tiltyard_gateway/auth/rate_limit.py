"""Each key's rate of requests. A key may spend a minute's worth at once. Each gateway counts for itself."""

import math
import time

from fastapi import HTTPException

from tiltyard_gateway.auth.keys import Caller


class Rates:
    def __init__(self) -> None:
        self._paid_until: dict[str, float] = {}

    def spend(self, caller: Caller) -> None:
        if not (limit := caller.terms and caller.terms.requests_per_minute):
            return
        now = time.monotonic()
        paid_until = max(self._paid_until.get(caller.name, now), now) + 60 / limit
        if (early := paid_until - now - 60) > 1e-6:
            detail = f"This key may send {limit} requests a minute. Try again in {math.ceil(early)} s."
            raise HTTPException(429, detail, headers={"Retry-After": str(math.ceil(early))})
        self._paid_until[caller.name] = paid_until
