"""Each key's rate of requests. A key may spend a minute's worth at once. Each gateway counts for itself."""

import math
import time

from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.errors import RateLimited


class RateLimiter:
    """The generic cell rate algorithm: each request books its share of a minute, up to one minute ahead."""

    def __init__(self) -> None:
        self._booked_until: dict[str, float] = {}

    def count_request(self, caller: Caller) -> None:
        limit = caller.key.requests_per_minute if caller.key else None
        if not limit:
            return
        now = time.monotonic()
        booked_until = max(self._booked_until.get(caller.name, now), now) + 60 / limit
        too_early_by = booked_until - now - 60
        if too_early_by > 1e-6:  # Rounding must not refuse the last request of a burst.
            wait = math.ceil(too_early_by)
            raise RateLimited(f"This key may send {limit} requests a minute. Try again in {wait} s.", retry_after=wait)
        self._booked_until[caller.name] = booked_until
