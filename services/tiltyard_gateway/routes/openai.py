"""OpenAI's API, so that its clients work unchanged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.responses import JSONResponse

from tiltyard.arenas import ARENA_MODEL, CHAMPION
from tiltyard.chat import Reply
from tiltyard.states import SubmissionState
from tiltyard_gateway.arena.lazy_battles import APPLIED_PARAMETERS
from tiltyard_gateway.chat.openai_format import KEEP_ALIVE, CompletionWriter, server_sent_event
from tiltyard_gateway.chat.openai_request import CompletionRequest
from tiltyard_gateway.chat.task import ChatTask
from tiltyard_gateway.dependencies import AnyCaller, CurrentGateway, IsEvidence, authenticate
from tiltyard_gateway.error_responses import as_openai_error
from tiltyard_gateway.gateway import arena_meant_by
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_service.http_server import cancel_on_disconnect
from tiltyard_service.http_streaming import WrittenStream

router = APIRouter(prefix="/v1", tags=["OpenAI"], route_class=JsonRoute, dependencies=[Depends(authenticate)])

PARAMETERS_HEADER = "Tiltyard-Parameters"

_RetryCount = Annotated[str, Header(alias="X-Stainless-Retry-Count", include_in_schema=False)]
"""OpenAI's clients number their own retries in it."""


@router.post("/chat/completions")
async def complete(
    body: CompletionRequest,
    request: Request,
    gateway: CurrentGateway,
    caller: AnyCaller,
    is_evidence: IsEvidence,
    retries: _RetryCount = "0",
) -> Response:
    """The request's parameters override the submission's, but with `arena` only its token limits and stop words do.

    With `best_of` above 1, a stream starts after the choice.
    """
    task = gateway.chat_task(body.as_chat())
    task = replace(
        task,
        ignore_eos=body.ignore_eos,
        is_evidence=is_evidence and not body.ignore_eos,
        as_sent=body.as_sent,
    )
    writer = CompletionWriter()
    arena = arena_meant_by(ARENA_MODEL, body.model, caller)
    if arena:
        caller.require_role("admin", "app")  # Its chats are votes.

    async def answer(task: ChatTask) -> Reply:
        if arena:
            in_arena = caller.naming(arena)
            reply = await gateway.lazy_battles.reply(writer.bare_id, task, in_arena, body.user, is_retry=retries != "0")
        else:
            reply = await gateway.chat(body.model, task, caller)
        return reply.with_notices(*body.notices)

    async def write(send: Callable[[str], None]) -> None:
        reply = await answer(replace(task, on_text=lambda model, text: send(writer.text_chunk(model, text))))
        send(writer.last_chunks(reply, with_usage=body.wants_usage))

    def on_error(error: Exception) -> str:
        _, body = as_openai_error(error)
        return server_sent_event(body)

    response: Response
    if body.stream:
        response = WrittenStream(write, on_error, "text/event-stream", KEEP_ALIVE)
    else:
        response = JSONResponse(writer.whole(await cancel_on_disconnect(request, answer(task))))
    if arena:
        response.headers[PARAMETERS_HEADER] = _describe_parameters(task)
    return response


def _describe_parameters(task: ChatTask) -> str:
    rule = "Token limits and stop words apply; sampling parameters are ignored"
    ignored = sorted(task.overrides.keys() - APPLIED_PARAMETERS)
    if task.seed is not None:
        ignored.append("seed")
    if task.ignore_eos:
        ignored.append("ignore_eos")
    return f"{rule}: {', '.join(ignored)}" if ignored else rule


@router.get("/models")
async def models(gateway: CurrentGateway, caller: AnyCaller) -> dict[str, Any]:
    """`champion`, the arena's deployed submissions, best first, `arena`, and the other arenas' aliases."""
    live = await gateway.live_models.current()
    own = live.arena(caller.arena)
    aliases = [CHAMPION, ARENA_MODEL] if caller.role in ("admin", "app") else [CHAMPION]
    champion = own.champion_and_stand_ins[:1]
    named = [(CHAMPION, record) for record in champion]
    named += [(record.submission_id, record) for record in own.best_first]
    named += [(alias, record) for record in champion for alias in aliases if alias != CHAMPION]
    for arena in live.arenas.values():
        if arena is not own:
            for record in arena.champion_and_stand_ins[:1]:
                named += [(f"{arena.name}/{alias}", record) for alias in aliases]
    cards = [_card(name, record) for name, record in named if caller.can_see(record)]
    return {"object": "list", "data": cards}


@router.get("/models/{submission_id:path}")
async def model(submission_id: str, gateway: CurrentGateway, caller: AnyCaller) -> dict[str, Any]:
    arena = arena_meant_by(ARENA_MODEL, submission_id, caller)
    return _card(submission_id, await gateway.find_record(f"{arena}/{CHAMPION}" if arena else submission_id, caller))


def _card(name: str, record: SubmissionState) -> dict[str, Any]:
    return {
        "id": name,
        "object": "model",
        "created": int(record.timestamp.timestamp()),
        "owned_by": record.developer_uid,
    }
