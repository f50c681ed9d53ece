"""Checks a submission against its caller's rights, and hands it to the manager."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Depends, Query

from tiltyard.errors import PermanentError
from tiltyard.events import SubmissionRequested
from tiltyard.submissions import (
    BlendSubmission,
    FunctionSubmission,
    ModelSubmission,
    Submission,
    SubmissionId,
    SweepEntry,
    with_defaults,
    with_stated_defaults_noted,
)
from tiltyard_artifacts.repository_access import require_readable, require_readable_model
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_clients.function_hosts import require_allowed
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.dependencies import CurrentGateway, Developer, RequestKey
from tiltyard_gateway.errors import Forbidden
from tiltyard_modeling.system_prompt_room import require_room_for_system_prompt
from tiltyard_process.settings import Settings


@dataclass
class _Submitter:
    gateway: CurrentGateway
    caller: Developer
    key: RequestKey
    replaces: Annotated[SubmissionId | None, Query(description="Deactivated once the new one is deployed")] = None

    async def send(self, submission: Submission) -> str:
        return await self.send_checked(await self.checked(submission), self.key.request_id)

    async def checked(self, submission: Submission, sweep: SweepEntry | None = None) -> Submission:
        """A submission's own `sweep` is dropped, so a copy of a variant joins none, and nobody joins another's."""
        submission = with_stated_defaults_noted(submission)
        submission = submission.model_copy(update={"arena": self._arena_of(submission), "sweep": sweep})
        errors = admission_errors(with_defaults(submission, self.gateway.settings), self.caller, self.gateway.settings)
        if unreadable := errors.get("model_repo") or errors.get("reward_repo"):
            raise Forbidden(unreadable)
        if sweep and errors:  # The manager would refuse it only after the variants before it had entered.
            culprit = submission.model_name or "one"
            raise PermanentError(f"No variant was entered, because of {culprit}. {' '.join(errors.values())}")
        await self._require_own_submissions(submission)
        await self._require_true_provenance(submission)
        return submission

    async def send_checked(self, submission: Submission, request_id: str) -> str:
        caller = self.caller
        if isinstance(submission, ModelSubmission) and submission.upload:
            await self.gateway.uploads.claim(submission.upload, caller)
        request = SubmissionRequested(
            request_id=request_id,
            submission=submission,
            developer_uid=caller.owner,
            is_internal_developer=caller.role == "admin",
            replaces=self.replaces,
            access=caller.access,
            max_live=caller.max_live,
        )
        return await self.gateway.manager.send(request, self.key)

    def _arena_of(self, submission: Submission) -> str | None:
        """Without any name the manager chooses: the arena of what it replaces or blends, or else `main`."""
        named = self.caller.named_arena
        if named and submission.arena not in (None, named):
            raise PermanentError(f"The submission names the arena {submission.arena}, and the request {named}.")
        return self.caller.naming(submission.arena).named_arena or self.caller.held_to

    async def _require_true_provenance(self, submission: Submission) -> None:
        """The manager keeps a trained reward model in its arena, by what the submission says of it."""
        if not (isinstance(submission, ModelSubmission) and submission.trained_reward):
            return
        stated = submission.trained_reward
        if stated != await require_trained_reward(stated.artifact, self.gateway.artifacts):
            raise PermanentError(
                "trained_reward: differs from what is stored. Copy it whole from a record that has it."
            )

    async def _require_own_submissions(self, submission: Submission) -> None:
        """A developer may replace or blend only their own, and a key only what is in its arena."""
        if self.caller.role != "developer" and not self.caller.held_to:
            return
        named = set(submission.submissions) if isinstance(submission, BlendSubmission) else set()
        if self.replaces:
            named.add(self.replaces)
        for name in named:
            await self.gateway.find_record(name, self.caller)


Submitter = Annotated[_Submitter, Depends()]


def admission_errors(submission: Submission, caller: Caller, settings: Settings) -> dict[str, str]:
    """By field. The manager checks again, and so does the quantizer, which also checks an adapter's base."""
    checks: dict[str, Callable[[], None]] = {}
    if isinstance(submission, FunctionSubmission):
        checks["url"] = partial(require_allowed, settings, submission.url)
    if isinstance(submission, ModelSubmission):
        checks["generation_params"] = partial(settings.check_ceilings, submission.generation_params)
        checks["system_prompt"] = partial(require_room_for_system_prompt, submission)
        checks["model_repo"] = partial(require_readable_model, submission, caller.access, settings)
        if submission.reward_repo:
            checks["reward_repo"] = partial(require_readable, submission.reward_repo, caller.access, settings)
    errors = {}
    for name, check in checks.items():
        try:
            check()
        except PermanentError as error:
            errors[name] = str(error)
    return errors
