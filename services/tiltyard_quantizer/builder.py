"""Gets each of a run's artifacts into staging, unless it is stored already or on its way to the store."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from pydantic import BaseModel

from tiltyard.errors import TransientError
from tiltyard.events import SubmissionAccepted
from tiltyard.states import AdapterFacts, ModelFacts
from tiltyard.submissions import ModelSubmission, Profile
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.staging import ADAPTER_FOLDER, BASE_FOLDER, clear_staging, staging_folder
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus import Job
from tiltyard_quantizer.adapters.eligibility import MustMerge, require_rank
from tiltyard_quantizer.calibrate.text import CalibrationText, load_calibration_text
from tiltyard_quantizer.pipeline import Pipeline
from tiltyard_quantizer.preflight.resources import will_use_server
from tiltyard_quantizer.rated_weights import NotAsRated
from tiltyard_quantizer.report import REPORT_FILE, AdapterReport, Report, describe_damage, require_damage_within_limit
from tiltyard_quantizer.source.repository import Source
from tiltyard_service import Context

StoredReport = TypeVar("StoredReport", bound=BaseModel)

UPLOAD_POLL_SECONDS = 0.2
TRANSPOSED_MODEL_TYPES = ("gpt2", "openai-gpt")
"""Their layers are `Conv1D`, whose weights vLLM turns around only if they are not packed."""


@dataclass
class Builder:
    context: Context
    artifacts: Artifacts
    usage_registry: UsageRegistry
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    _staged: dict[str, Path] = field(default_factory=dict)
    """The folders that this process has built, by their keys, until the uploader has taken them."""

    async def build(self, source: Source, accepted: SubmissionAccepted, job: Job) -> ModelFacts:
        submission = accepted.submission
        assert isinstance(submission, ModelSubmission)
        profile = await self._servable_profile(source, submission.quantization_profile, job)
        folder = staging_folder(self.context.settings, accepted)
        await self._clear_staging(accepted, job)
        if base_source := source.without_adapter:
            try:
                if submission.merge:
                    raise MustMerge("the submission asks for it")
                if accepted.stored and not accepted.stored.adapter:
                    raise MustMerge("it was rated that way")
                adapter = await self._adapter(source, profile, folder / ADAPTER_FOLDER, accepted, job)
            except MustMerge as reason:
                await job.log(f"The adapter is merged into a copy of its base, since {reason}.")
                await self._clear_staging(accepted, job)
            else:
                await job.log(f"The adapter, of rank {adapter.rank}, stays unmerged and shares its base's engine.")
                base = await self._model(base_source, profile, folder / BASE_FOLDER, accepted, job)
                return base.model_copy(update={"adapter": adapter})
        return await self._model(source, profile, folder, accepted, job)

    async def _servable_profile(self, source: Source, profile: Profile, job: Job) -> Profile:
        is_transposed = source.config.get("model_type") in TRANSPOSED_MODEL_TYPES
        if (
            profile == "none"
            or not is_transposed
            or not await asyncio.to_thread(will_use_server, self.context.settings)
        ):
            return profile
        await job.log(f"vLLM cannot read this architecture's layers in {profile}, so its weights stay as they are.")
        return "none"

    async def _clear_staging(self, accepted: SubmissionAccepted, job: Job) -> None:
        await job.require_ownership()  # A quantizer that was cut off must not clear its successor's folder.
        await clear_staging(self.context.settings, accepted)

    async def _adapter(
        self, source: Source, profile: Profile, out: Path, accepted: SubmissionAccepted, job: Job
    ) -> AdapterFacts:
        key = await source.key("lora")
        await self.usage_registry.claim(key, accepted)
        if report := await self._stored_report(key, AdapterReport):
            await asyncio.to_thread(require_rank, report.rank, source, self.context.settings)
        else:
            report = await self._pipeline(source, profile, out, job).store_adapter()
            await _require_unchanged(source, key)
        return AdapterFacts(artifact=key, rank=report.rank)

    async def _model(
        self, source: Source, profile: Profile, out: Path, accepted: SubmissionAccepted, job: Job
    ) -> ModelFacts:
        calibration = await self._calibration(accepted)
        key = await source.key(profile) + (f"-c{calibration.digest}" if calibration else "")
        await self.usage_registry.claim(key, accepted)
        async with self._locks.setdefault(key, asyncio.Lock()):
            await self._wait_for_upload(key, job)
            if report := await self._stored_report(key, Report):
                await job.log(
                    f"These weights are stored already, as the artifact {key}: nothing to download, quantize or upload."
                )
                for notice in report.notices:
                    await job.log(notice)
                if report.damage:
                    await job.log(describe_damage(report.damage))
                require_damage_within_limit(report, self.context.settings)  # It may have been lowered since.
            else:
                report = await self._pipeline(source, profile, out, job, calibration).run()
                await _require_unchanged(source, key)
                self._staged = {other: folder for other, folder in self._staged.items() if folder.exists()}
                self._staged[key] = out
        return ModelFacts(artifact=key, **dict(report))

    async def _calibration(self, accepted: SubmissionAccepted) -> CalibrationText | None:
        if not (isinstance(accepted.submission, ModelSubmission) and accepted.submission.calibrate):
            return None
        calibration = await asyncio.to_thread(load_calibration_text, self.context.settings)
        if accepted.stored and not accepted.stored.artifact.endswith(f"-c{calibration.digest}"):
            raise NotAsRated("The text for calibration", accepted)
        return calibration

    async def _wait_for_upload(self, key: str, job: Job) -> None:
        """A staging folder goes once it is stored, and also if its run ends first."""
        folder = self._staged.get(key)
        if folder and folder.exists():
            await job.log("The same weights have just been quantized for another submission. Waiting for their upload.")
            while folder.exists() and await self.artifacts.manifest(key) is None:
                await asyncio.sleep(UPLOAD_POLL_SECONDS)

    async def _stored_report(self, key: str, kind: type[StoredReport]) -> StoredReport | None:
        if not await self.artifacts.manifest(key):
            return None
        content = await self.artifacts.backend.get_bytes(f"{key}/{REPORT_FILE}")
        return kind.model_validate_json(content) if content else None

    def _pipeline(
        self, source: Source, profile: Profile, out: Path, job: Job, calibration: CalibrationText | None = None
    ) -> Pipeline:
        settings, turn = self.context.settings, self.context.turn
        return Pipeline(source, profile, out, settings, job.log, turn=turn, calibration=calibration, will_serve=True)


async def _require_unchanged(source: Source, key: str) -> None:
    """A trainer may save into a folder meanwhile, and the key would then name other weights than it stands for."""
    if not key.startswith(await source.digest()):
        raise TransientError(f"{source.submitted.repo} changed while it was read")
