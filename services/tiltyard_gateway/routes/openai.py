"""OpenAI's API, so that its clients work unchanged."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from tiltyard.records import Record
from tiltyard_gateway.chat.openai_format import Completion, CompletionRequest, error_body, event
from tiltyard_gateway.dependencies import CHAMPION, AnyCaller, Gateway, known_caller
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_service.http_server import cancel_on_disconnect
from tiltyard_service.http_streaming import streamed

router = APIRouter(prefix="/v1", tags=["OpenAI"], route_class=JsonRoute, dependencies=[Depends(known_caller)])


@router.post("/chat/completions")
async def complete(wanted: CompletionRequest, request: Request, gateway: Gateway, caller: AnyCaller) -> Response:
    """The request's parameters override the submission's. With `best_of` above 1, a stream starts after the choice."""
    ask, completion = gateway.ask(wanted.as_chat()), Completion()
    if not wanted.stream:
        return JSONResponse(
            completion.whole(await cancel_on_disconnect(request, gateway.chat(wanted.model, ask, caller)))
        )

    async def write(send: Callable[[str], None]) -> None:
        listening = replace(ask, on_text=lambda model, text: send(completion.text(model, text)))
        reply = await gateway.chat(wanted.model, listening, caller)
        send(completion.ending(reply, with_usage=wanted.stream_options.include_usage))

    def last_words(error: HTTPException) -> str:
        return event(error_body(error.status_code, error.detail))

    return await streamed(request, write, last_words, "text/event-stream")


@router.get("/models")
async def models(gateway: Gateway, caller: AnyCaller) -> dict[str, Any]:
    """`champion`, then the deployed submissions, best first."""
    deployed = (await gateway.roster.live()).best_first
    named = [*((CHAMPION, record) for record in deployed[:1]), *((record.submission_id, record) for record in deployed)]
    cards = [_card(name, record) for name, record in named if caller.sees(record)]
    return {"object": "list", "data": cards}


@router.get("/models/{submission_id}")
async def model(submission_id: str, gateway: Gateway, caller: AnyCaller) -> dict[str, Any]:
    return _card(submission_id, await gateway.record(submission_id, caller))


def _card(name: str, record: Record) -> dict[str, Any]:
    return {
        "id": name,
        "object": "model",
        "created": int(record.timestamp.timestamp()),
        "owned_by": record.developer_uid,
    }
