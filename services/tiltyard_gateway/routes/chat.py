"""Chatting with one model."""

from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request

from tiltyard.chat import Conversation, Reply
from tiltyard.records import Record, Status
from tiltyard_gateway.access import Caller
from tiltyard_gateway.bodies import JsonRoute
from tiltyard_gateway.parts import CHAMPION, AnyCaller, Gateway
from tiltyard_service.calling import TIMEOUT_HEADER
from tiltyard_service.serving import while_connected

router = APIRouter(tags=["chat"], route_class=JsonRoute)


@router.post("/models/{submission_id}/chat")
async def chat(
    submission_id: str,
    conversation: Conversation,
    request: Request,
    gateway: Gateway,
    caller: AnyCaller,
    timeout: Annotated[float | None, Header(alias=TIMEOUT_HEADER, gt=0, le=3600, include_in_schema=False)] = None,
) -> Reply:
    """A deployed model answers, and so does an inactive one until its teardown. `champion` is the best that is up."""
    if submission_id == CHAMPION:
        return await while_connected(request, gateway.replies.of_champion(conversation))
    record = await gateway.record(submission_id)
    _require_serving(record, caller)
    return await while_connected(
        request, gateway.replies.of(record, conversation, timeout if caller.role == "worker" else None)
    )


def _require_serving(record: Record, caller: Caller) -> None:
    name = record.submission_id
    if record.run_ended:
        raise HTTPException(409, f"{name} is not serving: its status is {record.status}. Redeploy it to chat with it.")
    if record.status is Status.PENDING and caller.role != "worker":
        raise HTTPException(409, f"{name} is pending, at its {record.stage} stage. Wait until it is deployed.")
