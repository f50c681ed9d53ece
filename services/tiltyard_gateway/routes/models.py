"""Submitting, looking at and acting on submissions."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel

from tiltyard.battles import Evaluation
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard.records import Action, Record
from tiltyard.safety import Example
from tiltyard.submissions import BlendSubmission, FunctionSubmission, ModelSubmission, Submission, SubmissionId
from tiltyard_artifacts.examples import find_examples
from tiltyard_db.records import all_statuses, log_of
from tiltyard_gateway.bodies import JsonRoute
from tiltyard_gateway.conversation_sets import keep_set
from tiltyard_gateway.parts import Admin, Gateway, RequestId, known_caller

router = APIRouter(prefix="/models", tags=["submissions"], route_class=JsonRoute, dependencies=[Depends(known_caller)])


class Submitted(BaseModel):
    submission_id: str


@dataclass
class _Submitter:
    gateway: Gateway
    caller: Admin
    request_id: RequestId
    replaces: Annotated[SubmissionId | None, Query(description="Deactivated once the new one is deployed")] = None

    async def send(self, submission: Submission) -> Submitted:
        about = {"request_id": self.request_id, "developer_uid": self.caller.name, "replaces": self.replaces}
        return Submitted(submission_id=await self.gateway.desk.ask(SubmissionRequested(submission=submission, **about)))


Submitter = Annotated[_Submitter, Depends()]


@router.post("/submit")
async def submit(submission: ModelSubmission, submitter: Submitter) -> Submitted:
    return await submitter.send(submission)


@router.post("/submit_blend")
async def submit_blend(submission: BlendSubmission, submitter: Submitter) -> Submitted:
    return await submitter.send(submission)


@router.post("/submit_function")
async def submit_function(submission: FunctionSubmission, submitter: Submitter) -> Submitted:
    return await submitter.send(submission)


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
        found.logs = await log_of(connection, found.submission_id, logs_from)
    return found


@router.get("/{submission_id}/worst_replies")
async def worst_replies(submission_id: str, gateway: Gateway, _: Admin) -> list[Example]:
    """The replies that the safety judge liked least in the latest score, worst first. They may be offensive."""
    return await find_examples(gateway.artifacts, (await gateway.record(submission_id)).submission_id)


@router.post("/{submission_id}/evaluate")
async def evaluate(
    submission_id: str, gateway: Gateway, caller: Admin, request_id: RequestId, evaluation: Evaluation | None = None
) -> Record:
    """Have the model judge vote on battles against the other deployed models. The record's log shows the progress."""
    name = (await gateway.record(submission_id)).submission_id
    own = (
        await keep_set(gateway.database, evaluation.conversations) if evaluation and evaluation.conversations else None
    )
    about = {"submission_id": name, "requested_by": caller.name, "conversations": own}
    return await record(
        await gateway.desk.ask(ActionRequested(request_id=request_id, action=Action.EVALUATE, **about)), gateway
    )


@router.post("/{submission_id}/{action}")
@router.get("/{submission_id}/{action}", operation_id="act_by_get")
async def act(submission_id: str, action: Action, gateway: Gateway, caller: Admin, request_id: RequestId) -> Record:
    """Act on a submission, and return its record afterwards."""
    name = (await gateway.record(submission_id)).submission_id
    request = ActionRequested(request_id=request_id, action=action, submission_id=name, requested_by=caller.name)
    return await record(await gateway.desk.ask(request), gateway)
