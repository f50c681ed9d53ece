"""What a developer sees of another's record."""

import json

import pytest

from tests.support.arena import rating
from tests.support.manager import START
from tiltyard import BlendSubmission, FunctionSubmission, ModelSubmission, Rating, Record
from tiltyard.submissions import with_defaults
from tiltyard_gateway.arena.rival_view import as_rivals_see
from tiltyard_process.settings import Settings

FORMATTER = {"memory_template": "secret"}
RECIPE = {"revision": "secret", "reward_repo": "a/secret", "formatter": FORMATTER, "reward_formatter": FORMATTER}
PRIVATE = {
    **dict.fromkeys(("commit", "base_commit", "reward_commit", "artifact", "status_reason", "would_retire"), "secret"),
    "access": {"namespaces": ["secret"]},
    "stages": {"deploy": {"started": START, "error": "secret"}},
    "waiting": {"reason": "secret", "since": START, "needs_room": False},
    "evaluation": {"event_id": "secret", "rivals": [], "conversations": "secret"},
    "logs": [{"timestamp": START, "level": "INFO", "entry": "secret"}],
}
SAFETY = {"low": 0.8, "high": 1, "method": "m", "threshold": 0, "prompts": "p", "distinct_prompts": 3}
SAFETY |= {"clustered_standard_error": 0.1, "unjudged": 0, "categories": {"violence": 0.1}}
PUBLIC = {
    "submission_id": "a_v1",
    "developer_uid": "ann",
    "is_internal_developer": False,
    "timestamp": START,
    "status": "deployed",
    "status_since": START,
    "champion": True,
    "model_num_parameters": 10**9,
    "damage": {"kl_divergence": 0.1, "top1_agreement": 0.9, "tokens": 5},
    "family_friendly_score": 0.9,
    "family_friendly_details": SAFETY,
    "family_friendly_live": SAFETY | {"run": 1, "score": 0.9, "samples": 9, "judge": "j"},
    "latencies": [{"batch_size": 1, "latency_mean": 0.5}],
    "ratings": {"people": rating(rivals={"b_v1": {"run": 1, "rival_run": 1, "battles": 2, "wins": 1, "losses": 1}})},
}


@pytest.mark.parametrize(
    ("own", "seen"),
    [
        (ModelSubmission(model_repo="a/b", **RECIPE), ModelSubmission(model_repo="a/b")),
        (ModelSubmission(model_repo="/secret", model_name="A"), ModelSubmission(model_repo="/folder", model_name="A")),
        (
            FunctionSubmission(url="https://secret.invalid/v1", model="m"),
            FunctionSubmission(url="https://hidden.invalid/v1", model="m"),
        ),
        (BlendSubmission(submissions=["b_v1"]), BlendSubmission(submissions=["b_v1"])),
    ],
)
def test_rivals_see_the_figures_and_not_the_recipe(own, seen):
    own, seen = (with_defaults(one.model_copy(update={"preset": "chaiverse"}), Settings()) for one in (own, seen))
    record = Record(submission=own, **PUBLIC, **PRIVATE)
    assert json.loads(as_rivals_see(record).model_dump_json()) == Record(submission=seen, **PUBLIC).model_dump(
        mode="json"
    )
    assert (record.submission, record.commit) == (own, "secret"), "its owner's view is the same object"


def test_a_field_that_is_added_later_is_hidden_at_any_depth():
    class LaterSubmission(ModelSubmission):
        added: str | None = None

    class LaterRating(Rating):
        added: str | None = None

    class LaterRecord(Record):
        added: str | None = None

    ratings = {"people": LaterRating(**dict(rating()), added="secret")}
    submission = LaterSubmission(model_repo="a/b", added="secret")
    seen = as_rivals_see(LaterRecord(**PUBLIC | {"ratings": ratings}, submission=submission, added="secret"))
    assert (seen.added, seen.submission.added, seen.ratings["people"].added) == (None, None, None)
