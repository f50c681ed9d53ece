"""What the routes work with, and the dependencies by which they ask for it."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tiltyard.records import Record
from tiltyard_bus import Bus
from tiltyard_db import Database
from tiltyard_db.records import records_named
from tiltyard_gateway.access import Caller, Keys
from tiltyard_gateway.desk import Desk
from tiltyard_gateway.predictors import Predictors
from tiltyard_settings import Settings


@dataclass(frozen=True)
class Parts:
    settings: Settings
    bus: Bus
    database: Database
    keys: Keys
    desk: Desk
    predictors: Predictors

    async def record(self, submission_id: str) -> Record:
        async with self.database.read() as connection:
            found = await records_named(connection, [submission_id]) if submission_id.isprintable() else {}
        if not found:
            raise HTTPException(404, f"There is no submission {submission_id[:80]!r}. `tiltyard list` shows the ids.")
        return found[submission_id]


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Gateway = Annotated[Parts, Depends(_parts)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def known_caller(gateway: Gateway, bearer: _Bearer) -> Caller:
    return gateway.keys.identify(bearer.credentials if bearer else None)


AnyCaller = Annotated[Caller, Depends(known_caller)]


async def _admin(caller: AnyCaller) -> Caller:
    if caller.role != "admin":
        raise HTTPException(403, "This route needs the admin key")
    return caller


Admin = Annotated[Caller, Depends(_admin)]
