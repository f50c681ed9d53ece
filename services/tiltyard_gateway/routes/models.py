"""Submitting, looking at and acting on submissions."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from pydantic import BaseModel

from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard.records import Action, Record
from tiltyard.submissions import ModelSubmission, Name, SubmissionId
from tiltyard_db.records import all_statuses, log_of
from tiltyard_gateway.bodies import JsonRoute
from tiltyard_gateway.parts import Admin, Gateway, known_caller

router = APIRouter(prefix="/models", tags=["submissions"], route_class=JsonRoute, dependencies=[Depends(known_caller)])


async def _request_id(idempotency_key: Annotated[Name | None, Header()] = None) -> str:
    return idempotency_key or str(uuid.uuid4())


RequestId = Annotated[str, Depends(_request_id)]


class Submitted(BaseModel):
    submission_id: str


@router.post("/submit")
async def submit(
    submission: ModelSubmission,
    gateway: Gateway,
    caller: Admin,
    request_id: RequestId,
    replaces: SubmissionId | None = None,
) -> Submitted:
    """Submit a model. The submission `replaces` is deactivated once this one is deployed."""
    request = SubmissionRequested(
        request_id=request_id, submission=submission, developer_uid=caller.name, replaces=replaces
    )
    return Submitted(submission_id=await gateway.desk.ask(request))


@router.get("/")
@router.get("", include_in_schema=False)
async def statuses(gateway: Gateway) -> dict[str, str]:
    """Each submission's status, oldest first."""
    async with gateway.database.read() as connection:
        return await all_statuses(connection)


@router.get("/{submission_id}")
async def record(submission_id: str, gateway: Gateway, logs_from: Annotated[int, Query(ge=0, lt=2**31)] = 0) -> Record:
    """The record, with its log from entry number `logs_from` on."""
    found = await gateway.record(submission_id)
    async with gateway.database.read() as connection:
        found.logs = await log_of(connection, submission_id, logs_from)
    return found


@router.post("/{submission_id}/{action}")
@router.get("/{submission_id}/{action}", operation_id="act_by_get")
async def act(submission_id: str, action: Action, gateway: Gateway, caller: Admin, request_id: RequestId) -> Record:
    """Act on a submission, and return its record afterwards."""
    await gateway.record(submission_id)
    request = ActionRequested(
        request_id=request_id, action=action, submission_id=submission_id, requested_by=caller.name
    )
    return await record(await gateway.desk.ask(request), gateway)
