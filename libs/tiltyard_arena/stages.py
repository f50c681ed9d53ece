"""Every stage, declared once. The manager, the dead letters, the command line and the pages read this."""

from dataclasses import dataclass

from tiltyard import events
from tiltyard.states import Stage


@dataclass(frozen=True)
class StageSpec:
    stage: Stage
    title: str
    """What the log calls it, as in "Quantizing started"."""
    label: str
    """What the submission's page calls it."""
    worker: str | None
    """The service that does it, by the name that `tiltyard run` takes."""
    result: type[events.RunEvent] | None
    """The event with which the worker reports success."""
    in_pipeline: bool = False
    """A submission must pass these in order before it is deployed. A scorer's failure leaves the model serving."""


_IN_ORDER = (
    StageSpec(Stage.QUANTIZE, "Quantizing", "Quantize", "quantizer", events.ModelQuantized, in_pipeline=True),
    StageSpec(Stage.UPLOAD, "Uploading", "Upload", "uploader", events.ModelUploaded, in_pipeline=True),
    StageSpec(Stage.DEPLOY, "Deploying", "Deploy", "deployer", events.ServiceReady, in_pipeline=True),
    StageSpec(Stage.STRESS, "Stress check", "Stress check", "stress-checker", events.StressPassed, in_pipeline=True),
    StageSpec(
        Stage.FAMILY_FRIENDLY, "Family-friendly scoring", "Safety score", "ff-scorer", events.FamilyFriendlyScored
    ),
    StageSpec(Stage.PROFILE, "Profiling", "Profile", "profiler", events.LatencyScored),
    StageSpec(Stage.EVALUATE, "Evaluation", "Evaluation", "referee", events.EvaluationFinished),
    # Serving is no job with an end. It appears in a record only when it has failed.
    StageSpec(Stage.SERVE, "Serving", "Serving", worker=None, result=None),
)

STAGES = {spec.stage: spec for spec in _IN_ORDER}
PIPELINE = tuple(spec.stage for spec in _IN_ORDER if spec.in_pipeline)
WORKERS = {spec.stage: spec.worker for spec in _IN_ORDER if spec.worker}
SCORERS = tuple(stage for stage in WORKERS if stage not in PIPELINE and stage is not Stage.EVALUATE)
"""The stages that start on `submission.deployed`. An evaluation starts only when it is asked for."""
STAGE_OF_RESULT = {spec.result: spec.stage for spec in _IN_ORDER if spec.result}


def pipeline_of(submission_type: str) -> tuple[Stage, ...]:
    """A blend or a function has no weights, so it starts at the deployer."""
    return PIPELINE if submission_type == "basic" else PIPELINE[PIPELINE.index(Stage.DEPLOY) :]
