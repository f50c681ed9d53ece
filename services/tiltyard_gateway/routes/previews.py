"""Checks a submission without making it, and shows the prompt that its model would read."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field, ValidationError

from tiltyard.chat import Conversation, Message
from tiltyard.errors import PermanentError, TiltyardError, one_line
from tiltyard.generation import Formatter
from tiltyard.submissions import BlendSubmission, FunctionSubmission, ModelSubmission, Submission
from tiltyard.validation import Input, describe_invalid, validate
from tiltyard_auth.function_hosts import require_allowed
from tiltyard_auth.repository_access import require_readable
from tiltyard_bus.request_reply import send_request
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.dependencies import Developer, Gateway
from tiltyard_gateway.routes.json_body import JsonRoute
from tiltyard_modeling.chat_templates import with_formatter
from tiltyard_protocols import preview as previewing
from tiltyard_settings import Settings

router = APIRouter(tags=["submissions"], route_class=JsonRoute)

_KINDS: dict[str, type[Submission]] = {
    "submit": ModelSubmission,
    "submit_blend": BlendSubmission,
    "submit_function": FunctionSubmission,
}
_TURNS = [("user", "Any rooms left?"), ("Marta", "One, above the stables."), ("user", "Does it have a view?")]
SAMPLE = Conversation(
    memory="Marta keeps an inn.",
    prompt="It is raining.",
    chat_history=[Message(sender=sender, message=message) for sender, message in _TURNS],
    bot_name="Marta",
)


class PreviewRequest(Input):
    kind: Literal["submit", "submit_blend", "submit_function"] = "submit"
    submission: dict[str, Any]
    conversation: Conversation = SAMPLE
    exact: bool = Field(default=False, description="With the model's tokenizer and template, which takes seconds")


class Preview(BaseModel):
    errors: dict[str, str] = Field(default={}, description="By the field's path")
    prompt: str | None = None
    tokens: int | None = None


@router.post("/models/preview")
async def preview(wanted: PreviewRequest, gateway: Gateway, caller: Developer) -> Preview:
    """A submission's errors are the answer here, so they come with status 200."""
    gateway.check_history(wanted.conversation)
    try:
        submission = _KINDS[wanted.kind].model_validate(wanted.submission)
        errors = _objections(submission, caller, gateway.settings)
    except ValidationError as invalid:
        errors = {_path(error["loc"]): describe_invalid([{**error, "loc": ()}]) for error in invalid.errors()}
    if errors or not wanted.exact or not isinstance(submission, ModelSubmission):
        return Preview(errors=errors, prompt=_by_formatter(wanted))
    question = previewing.PreviewQuery(submission=submission, conversation=wanted.conversation, access=caller.access)
    try:
        return Preview(
            **await send_request(gateway.bus, previewing.SUBJECT, question, "quantizer", previewing.SECONDS + 5)
        )
    except TiltyardError as error:
        return Preview(errors={"model_repo" if isinstance(error, PermanentError) else "": one_line(error)})


def _path(location: tuple[int | str, ...]) -> str:
    return ".".join(part for part in location if isinstance(part, str))


def _by_formatter(wanted: PreviewRequest) -> str | None:
    try:
        return with_formatter(wanted.conversation, validate(Formatter, wanted.submission.get("formatter")))
    except PermanentError:
        return None


def _objections(submission: Submission, caller: Caller, settings: Settings) -> dict[str, str]:
    checks: dict[str, Callable[[], None]] = {}
    if isinstance(submission, FunctionSubmission):
        checks["url"] = partial(require_allowed, settings, submission.url)
    if not isinstance(submission, BlendSubmission):
        checks["generation_params"] = partial(settings.check_ceilings, submission.generation_params)
    for name in ("model_repo", "reward_repo"):
        if repo := getattr(submission, name, None):
            checks[name] = partial(require_readable, repo, caller.access, settings)
    errors: dict[str, str] = {}
    for name, check in checks.items():
        try:
            check()
        except PermanentError as error:
            place, _, words = str(error).partition(": ")  # A ceiling's error names its own field.
            errors |= {place: words} if place.startswith(f"{name}.") else {name: str(error)}
    return errors
