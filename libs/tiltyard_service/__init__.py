"""What every service is given. A service is a module with `async def run(context)`, which runs until cancelled."""

from tiltyard_service.context import Context

__all__ = ["Context"]
