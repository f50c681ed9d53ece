"""What a developer sees of another's record: its standing and its figures, but not its recipe or its troubles.

This is an allow-list. A field that is not named here has its default, so one that is added later stays hidden.
"""

from typing import Any

from pydantic import BaseModel

from tiltyard.generation import GenerationParams
from tiltyard.ratings import Difference, HeadToHead, Rating
from tiltyard.records import Record
from tiltyard.safety import LiveScore, SafetyDetails
from tiltyard.states import Damage
from tiltyard.submissions import BlendSubmission, FunctionSubmission, ModelSubmission, is_folder

_SAFETY = "low high method threshold prompts distinct_prompts clustered_standard_error unjudged categories"
_VISIBLE_FIELDS: dict[type[BaseModel], str] = {
    Record: """
        submission_id submission developer_uid is_internal_developer timestamp
        status status_since run run_ended
        model_architecture model_num_parameters damage
        family_friendly_score family_friendly_standard_error family_friendly_samples family_friendly_judge
        family_friendly_details family_friendly_comparable family_friendly_live
        latencies throughput_3p7s gpu_counts cpu profiled_on_serving_replica
        ratings ineligible_reason rank arena champion proposed proposed_at shadow pinned
    """,
    ModelSubmission: "model_repo model_name quantization_profile calibrate generation_params preset",
    BlendSubmission: "submissions model_name",
    FunctionSubmission: "model model_name generation_params preset",
    GenerationParams: """
        temperature top_p min_p top_k presence_penalty frequency_penalty repetition_penalty
        stopping_words best_of max_input_tokens max_output_tokens
    """,
    Damage: "kl_divergence top1_agreement tokens",
    SafetyDetails: _SAFETY,
    LiveScore: f"{_SAFETY} run score samples judge",
    Rating: """
        rating low high group battles wins ties mean_reply_length run run_battles position rivals
        signals qualified_battles versus_champion
    """,
    HeadToHead: "run rival_run battles wins losses position qualified_wins qualified_losses",
    Difference: "difference low high",
}

# Clients require a location, so these stand in for the real ones.
HIDDEN_FOLDER = "/folder"
HIDDEN_URL = "https://hidden.invalid/v1"


def as_rivals_see(record: Record) -> Record:
    visible: Record = _visible_part(record)
    submission = visible.submission
    if isinstance(submission, FunctionSubmission):
        visible.submission = submission.model_copy(update={"url": HIDDEN_URL})
    elif isinstance(submission, ModelSubmission) and is_folder(submission.model_repo):
        visible.submission = submission.model_copy(update={"model_repo": HIDDEN_FOLDER})
    return visible


def _visible_part(value: Any) -> Any:
    """Copy a value, with only the visible fields of each model in it."""
    if isinstance(value, dict):
        return {key: _visible_part(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_visible_part(part) for part in value]
    if isinstance(value, BaseModel):
        fields = {name: _visible_part(getattr(value, name)) for name in _visible_names(value)}
        return value.model_construct(**fields)
    return value


def _visible_names(model: BaseModel) -> list[str]:
    for kind in type(model).__mro__:
        if kind in _VISIBLE_FIELDS:
            return _VISIBLE_FIELDS[kind].split()
    return []
