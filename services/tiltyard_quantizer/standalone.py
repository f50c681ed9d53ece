"""The quantizer without a server. It retries as the runner would, and finished downloads are not fetched again."""

import asyncio
from pathlib import Path

from tiltyard.errors import TransientError
from tiltyard.submissions import ModelSubmission
from tiltyard_process.progress import LogCallback
from tiltyard_process.retrying import RetryPolicy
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
    failures = 0
    while True:
        try:
            async with open_source(submission.model_repo, revision, None, settings) as source:
                revision = source.submitted.commit  # A later attempt reads it too, even if the branch has moved.
                for line in (f"Reading {source.describe()}.", *source.notices()):
                    await log(line)
                return await Pipeline(
                    source, profile, out, settings, log, calibration=calibration, check_damage=check_damage
                ).run()
        except TransientError as error:
            failures += 1
            if failures >= policy.attempts:
                raise
            await log(policy.notice(str(error), failures, error.retry_after))
            await asyncio.sleep(policy.delay(failures, error.retry_after))
