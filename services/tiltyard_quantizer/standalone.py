"""The quantizer without a server. It retries as the runner would, and finished downloads are not fetched again."""

import asyncio
from pathlib import Path

from tiltyard.errors import TransientError
from tiltyard.retrying import RetryPolicy
from tiltyard.submissions import ModelSubmission
from tiltyard_quantizer.pipeline import Pipeline
from tiltyard_quantizer.report import Report
from tiltyard_quantizer.source.downloads import Say
from tiltyard_quantizer.source.repository import open_source
from tiltyard_settings import Settings


async def quantize_alone(
    wanted: ModelSubmission, out: Path, settings: Settings, say: Say, *, check_damage: bool
) -> Report:
    policy, revision, failures = RetryPolicy(settings.attempts, settings.retry_delay), wanted.revision, 0
    while True:
        try:
            async with open_source(wanted.model_repo, revision, None, settings) as source:
                revision = source.submitted.commit
                await say(f"Reading {source.describe()}.")
                return await Pipeline(
                    source, wanted.quantization_profile, settings, say, check_damage=check_damage
                ).build(out)
        except TransientError as error:
            if (failures := failures + 1) >= policy.attempts:
                raise
            await say(policy.notice(str(error), failures))
            await asyncio.sleep(policy.delay(failures))
