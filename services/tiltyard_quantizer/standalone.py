"""The quantizer without a server. It retries as the runner would, and finished downloads are not fetched again."""

from pathlib import Path

from tenacity import RetryCallState, retry, retry_if_exception_type, stop_after_attempt

from tiltyard.errors import TransientError
from tiltyard.submissions import ModelSubmission
from tiltyard_process.progress import LogCallback
from tiltyard_process.retrying import RetryPolicy, wait_asked_by
from tiltyard_process.settings import Settings
from tiltyard_quantizer.calibrate.text import load_calibration_text
from tiltyard_quantizer.pipeline import Pipeline
from tiltyard_quantizer.report import Report
from tiltyard_quantizer.source.repository import open_source


async def quantize_standalone(
    submission: ModelSubmission, out: Path, settings: Settings, log: LogCallback, *, check_damage: bool
) -> Report:
    policy = RetryPolicy(settings.attempts, settings.retry_delay)
    revision = submission.revision
    profile = submission.quantization_profile
    calibration = load_calibration_text(settings) if submission.calibrate else None

    async def log_retry(state: RetryCallState) -> None:
        assert state.outcome
        await log(policy.notice(str(state.outcome.exception()), state.attempt_number, state.upcoming_sleep))

    def delay(state: RetryCallState) -> float:
        assert state.outcome
        return policy.delay(state.attempt_number, wait_asked_by(state.outcome.exception()))

    @retry(
        retry=retry_if_exception_type(TransientError),
        stop=stop_after_attempt(policy.attempts),
        wait=delay,
        before_sleep=log_retry,
        reraise=True,
    )
    async def attempt() -> Report:
        nonlocal revision
        async with open_source(submission.model_repo, revision, None, settings) as source:
            revision = source.submitted.commit  # A later attempt reads the same commit, even if the branch has moved.
            await log(f"Reading {source.describe()}.")
            for notice in source.notices():
                await log(notice)
            pipeline = Pipeline(source, profile, out, settings, log, calibration=calibration, check_damage=check_damage)
            return await pipeline.run()

    return await attempt()
