"""What the routes work with, and the dependencies by which they ask for it."""

import hashlib
import uuid
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tiltyard.chat import ChatRequest, Conversation, Reply
from tiltyard.generation import GenerationParams
from tiltyard.records import Record, Status
from tiltyard.submissions import Name
from tiltyard_artifacts import Artifacts
from tiltyard_bus import Bus
from tiltyard_db import Database
from tiltyard_db.queries import records_named
from tiltyard_gateway.arena.battles import Battles
from tiltyard_gateway.arena.leaderboard_cache import Board
from tiltyard_gateway.arena.votes import Ballots
from tiltyard_gateway.auth.keys import Caller, Keys, Role
from tiltyard_gateway.auth.rate_limit import Rates
from tiltyard_gateway.auth.sessions import browsers_key
from tiltyard_gateway.chat.router import Replies
from tiltyard_gateway.chat.task import Ask
from tiltyard_gateway.submissions.live_models import Roster
from tiltyard_gateway.submissions.manager_client import Desk, RequestKey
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
    board: Board
    rates: Rates

    async def record(self, submission_id: str, caller: Caller) -> Record:
        if submission_id == CHAMPION and (deployed := (await self.roster.live()).best_first):
            submission_id = deployed[0].submission_id
        async with self.database.read() as connection:
            found = await records_named(connection, [submission_id]) if submission_id.isprintable() else {}
        if not found:
            raise HTTPException(404, f"There is no submission {submission_id[:80]!r}. `tiltyard list` shows the ids.")
        if not caller.sees(found[submission_id]):
            raise HTTPException(403, f"{submission_id} is another developer's. This key reaches only its own.")
        return found[submission_id]

    def check_history(self, conversation: Conversation) -> None:
        if (count := len(conversation.chat_history)) > self.settings.max_history:
            raise HTTPException(413, f"The chat has {count:,} messages. Send the last {self.settings.max_history:,}.")

    def ask(self, wanted: ChatRequest) -> Ask:
        self.check_history(wanted)
        within = GenerationParams(max_input_tokens=1, max_output_tokens=1)
        self.settings.check_ceilings(within.model_copy(update=wanted.generation_params))
        return Ask(wanted.conversation, wanted.generation_params, wanted.seed)

    async def chat(self, name: str, ask: Ask, caller: Caller) -> Reply:
        ask = replace(ask, live=caller.role in ("admin", "app"))
        if name == CHAMPION and caller.role != "developer":
            return await self.replies.of_champion(ask)
        record = await self.record(name, caller)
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


_ChaiverseKey = Annotated[str | None, Header(convert_underscores=False, include_in_schema=False)]


async def known_caller(
    request: Request, gateway: Gateway, bearer: _Bearer, developer_key: _ChaiverseKey = None
) -> Caller:
    caller = await gateway.keys.identify(bearer.credentials if bearer else developer_key or browsers_key(request))
    gateway.rates.spend(caller)
    return caller


AnyCaller = Annotated[Caller, Depends(known_caller)]


def require_role(caller: Caller, *roles: Role) -> Caller:
    if caller.role not in roles:
        named = " or ".join(role for role in roles if role != "worker") or "worker"
        raise HTTPException(403, f"This needs a key with the role {named}, and this one's is {caller.role}.")
    return caller


def allowing(*roles: Role) -> Any:
    async def check(caller: AnyCaller) -> Caller:
        return require_role(caller, *roles)

    return Depends(check)


Admin = Annotated[Caller, allowing("admin")]
Developer = Annotated[Caller, allowing("admin", "developer")]
Reader = Annotated[Caller, allowing("admin", "developer", "worker")]
App = Annotated[Caller, allowing("admin", "app")]
Voter = Annotated[Caller, allowing("admin", "app", "worker")]
Worker = Annotated[Caller, allowing("worker")]


async def _request_id(caller: AnyCaller, idempotency_key: Annotated[Name | None, Header()] = None) -> RequestKey:
    key = idempotency_key or str(uuid.uuid4())
    # One owner's keys must not collide with another's.
    return RequestKey(key, hashlib.sha256(f"{caller.owner} {key}".encode()).hexdigest() if caller.terms else key)


RequestId = Annotated[RequestKey, Depends(_request_id)]
