"""What the routes work with, and the dependencies by which they ask for it."""

import uuid
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tiltyard.chat import ChatRequest, Reply
from tiltyard.generation import GenerationParams
from tiltyard.records import Record, Status
from tiltyard.submissions import Name
from tiltyard_artifacts import Artifacts
from tiltyard_bus import Bus
from tiltyard_db import Database
from tiltyard_db.records import records_named
from tiltyard_gateway.access import Caller, Keys
from tiltyard_gateway.asking import Ask
from tiltyard_gateway.ballots import Ballots
from tiltyard_gateway.battles import Battles
from tiltyard_gateway.desk import Desk
from tiltyard_gateway.replies import Replies
from tiltyard_gateway.roster import Roster
from tiltyard_settings import Settings

CHAMPION = "champion"


@dataclass(frozen=True)
class Parts:
    settings: Settings
    bus: Bus
    database: Database
    artifacts: Artifacts
    keys: Keys
    desk: Desk
    roster: Roster
    replies: Replies
    battles: Battles
    ballots: Ballots

    async def record(self, submission_id: str) -> Record:
        if submission_id == CHAMPION and (deployed := (await self.roster.live()).best_first):
            submission_id = deployed[0].submission_id
        async with self.database.read() as connection:
            found = await records_named(connection, [submission_id]) if submission_id.isprintable() else {}
        if not found:
            raise HTTPException(404, f"There is no submission {submission_id[:80]!r}. `tiltyard list` shows the ids.")
        return found[submission_id]

    def ask(self, wanted: ChatRequest) -> Ask:
        within = GenerationParams(max_input_tokens=1, max_output_tokens=1)
        self.settings.check_ceilings(within.model_copy(update=wanted.generation_params))
        return Ask(wanted.conversation, wanted.generation_params, wanted.seed)

    async def chat(self, name: str, ask: Ask, caller: Caller) -> Reply:
        ask = replace(ask, live=caller.role != "worker")
        if name == CHAMPION:
            return await self.replies.of_champion(ask)
        record = await self.record(name)
        if record.run_ended:
            raise HTTPException(
                409, f"{name} is not serving: its status is {record.status}. Redeploy it to chat with it."
            )
        if record.status is Status.PENDING and caller.role != "worker":
            raise HTTPException(409, f"{name} is pending, at its {record.stage} stage. Wait until it is deployed.")
        return await self.replies.of(record, ask)


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Gateway = Annotated[Parts, Depends(_parts)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def known_caller(gateway: Gateway, bearer: _Bearer) -> Caller:
    return gateway.keys.identify(bearer.credentials if bearer else None)


AnyCaller = Annotated[Caller, Depends(known_caller)]


def _only(role: str) -> Any:
    async def check(caller: AnyCaller) -> Caller:
        if caller.role != role:
            raise HTTPException(403, f"This route needs the {role} key")
        return caller

    return Depends(check)


Admin = Annotated[Caller, _only("admin")]
Worker = Annotated[Caller, _only("worker")]


async def _request_id(idempotency_key: Annotated[Name | None, Header()] = None) -> str:
    return idempotency_key or str(uuid.uuid4())


RequestId = Annotated[str, Depends(_request_id)]
