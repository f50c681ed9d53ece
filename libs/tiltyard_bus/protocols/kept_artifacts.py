"""How the uploader asks the manager whether a rollback may need an artifact that no run uses."""

from pydantic import BaseModel

from tiltyard_bus.connection import Bus
from tiltyard_bus.request_reply import send_request

SUBJECT = "tiltyard.kept-artifact"
PATIENCE = 10.0


class KeptQuery(BaseModel):
    artifact: str


async def is_kept_for_rollback(bus: Bus, artifact: str) -> bool:
    return bool(await send_request(bus, SUBJECT, KeptQuery(artifact=artifact), "deployment manager", PATIENCE))
