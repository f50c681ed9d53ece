"""OpenAI's API, so that its clients work unchanged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from tiltyard.arenas import CHAMPION
from tiltyard.records import Record
from tiltyard_gateway.chat.openai_format import CompletionRequest, CompletionWriter, error_body, server_sent_event
from tiltyard_gateway.dependencies import AnyCaller, CurrentGateway, authenticate
from tiltyard_gateway.error_responses import as_http
from tiltyard_gateway.errors import GatewayError
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_service.http_server import cancel_on_disconnect
from tiltyard_service.http_streaming import streamed

router = APIRouter(prefix="/v1", tags=["OpenAI"], route_class=JsonRoute, dependencies=[Depends(authenticate)])


@router.post("/chat/completions")
async def complete(body: CompletionRequest, request: Request, gateway: CurrentGateway, caller: AnyCaller) -> Response:
    """The request's parameters override the submission's. With `best_of` above 1, a stream starts after the choice."""
    task = gateway.chat_task(body.as_chat())
    writer = CompletionWriter()
    if not body.stream:
        reply = await cancel_on_disconnect(request, gateway.chat(body.model, task, caller))
        return JSONResponse(writer.whole(reply))

    async def write(send: Callable[[str], None]) -> None:
        streaming = replace(task, on_text=lambda model, text: send(writer.text_chunk(model, text)))
        try:
            reply = await gateway.chat(body.model, streaming, caller)
        except GatewayError as error:  # Once the stream has begun, no exception handler can answer.
            raise as_http(error) from error
        send(writer.last_chunks(reply, with_usage=body.stream_options.include_usage))

    def on_error(error: HTTPException) -> str:
        return server_sent_event(error_body(error.status_code, error.detail))

    return await streamed(request, write, on_error, "text/event-stream")


@router.get("/models")
async def models(gateway: CurrentGateway, caller: AnyCaller) -> dict[str, Any]:
    """`champion`, then the arena's deployed submissions, best first, then `NAME/champion` for the other arenas."""
    live = await gateway.live_models.current()
    own = live.arena(caller.arena)
    named = [(CHAMPION, record) for record in own.champion_and_stand_ins[:1]]
    named += [(record.submission_id, record) for record in own.best_first]
    for arena in live.arenas.values():
        if arena is not own:
            named += [(f"{arena.name}/{CHAMPION}", record) for record in arena.champion_and_stand_ins[:1]]
    cards = [_card(name, record) for name, record in named if caller.can_see(record)]
    return {"object": "list", "data": cards}


@router.get("/models/{submission_id:path}")
async def model(submission_id: str, gateway: CurrentGateway, caller: AnyCaller) -> dict[str, Any]:
    return _card(submission_id, await gateway.find_record(submission_id, caller))


def _card(name: str, record: Record) -> dict[str, Any]:
    return {
        "id": name,
        "object": "model",
        "created": int(record.timestamp.timestamp()),
        "owned_by": record.developer_uid,
    }
