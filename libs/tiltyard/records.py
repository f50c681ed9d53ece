"""A submission's record and its log. The field names follow Chaiverse's."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, computed_field

from tiltyard.generation import Formatter, GenerationParams
from tiltyard.submissions import ModelSubmission

Level = Literal["INFO", "WARNING", "ERROR"]


class Status(StrEnum):
    PENDING = "pending"
    DEPLOYED = "deployed"
    INACTIVE = "inactive"
    TORNDOWN = "torndown"
    FAILED = "failed"


class Stage(StrEnum):
    QUANTIZE = "quantize"
    UPLOAD = "upload"
    DEPLOY = "deploy"
    STRESS = "stress"
    SERVE = "serve"
    FAMILY_FRIENDLY = "family_friendly"


class Action(StrEnum):
    DEACTIVATE = "deactivate"
    REDEPLOY = "redeploy"
    TEARDOWN = "teardown"


class LogEntry(BaseModel, frozen=True):
    timestamp: datetime
    level: Level
    entry: str


class StageTiming(BaseModel):
    state: Literal["running", "done", "failed", "cancelled"] = "running"
    started: datetime
    seconds: float | None = None
    error: str | None = None

    def end(self, state: Literal["done", "failed", "cancelled"], time: datetime) -> None:
        self.state = state
        self.seconds = max((time - self.started).total_seconds(), 0.0)  # Two machines' clocks may disagree.


class Record(BaseModel):
    submission_id: str
    submission: ModelSubmission
    developer_uid: str
    is_internal_developer: bool
    timestamp: datetime

    status: Status = Status.PENDING
    status_since: datetime
    status_reason: str | None = None
    run: int = 1
    run_ended: bool = False
    stage: Stage | None = None
    stages: dict[Stage, StageTiming] = {}
    replaces: str | None = None

    commit: str | None = None
    reward_commit: str | None = None
    artifact: str | None = None
    model_architecture: str | None = None
    model_num_parameters: int | None = None

    family_friendly_score: float | None = None
    family_friendly_standard_error: float | None = None
    family_friendly_samples: int | None = None
    family_friendly_judge: str | None = None

    logs: list[LogEntry] = []

    def this_run(self) -> dict[str, Any]:
        return {"submission_id": self.submission_id, "run": self.run}

    @computed_field
    @property
    def submission_type(self) -> str:
        return "basic"

    @computed_field
    @property
    def model_repo(self) -> str:
        return self.submission.model_repo

    @computed_field
    @property
    def language_model(self) -> str:
        return self.model_repo

    @computed_field
    @property
    def model_group(self) -> str:
        return self.model_repo[:24]

    @computed_field
    @property
    def model_name(self) -> str:
        return self.submission.model_name or self.submission_id

    @computed_field
    @property
    def display_name(self) -> str:
        return self.model_name

    @computed_field
    @property
    def model_size(self) -> str | None:
        count = self.model_num_parameters
        if count is None:
            return None
        if count >= 999.5e6:
            return f"{round(count / 1e9)}B"
        return f"{round(count / 1e6)}M" if count >= 999.5e3 else f"{round(count / 1e3)}K"

    @computed_field
    @property
    def generation_params(self) -> GenerationParams:
        return self.submission.generation_params

    @computed_field
    @property
    def formatter(self) -> Formatter | None:
        return self.submission.formatter

    @computed_field
    @property
    def reward_formatter(self) -> Formatter | None:
        return self.submission.reward_formatter

    @computed_field
    @property
    def best_of(self) -> int:
        return self.generation_params.best_of

    @computed_field
    @property
    def max_input_tokens(self) -> int:
        return self.generation_params.max_input_tokens

    @computed_field
    @property
    def max_output_tokens(self) -> int:
        return self.generation_params.max_output_tokens

    @computed_field
    @property
    def reward_model(self) -> str:
        return self.submission.reward_repo or "default"

    @computed_field
    @property
    def us_pacific_date(self) -> str:
        return self.timestamp.astimezone(ZoneInfo("America/Los_Angeles")).date().isoformat()
