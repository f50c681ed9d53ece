"""The safety floor: which scores are surely under it. It retires any model, even one that is pinned or the last."""

from scipy.special import bdtr

from tiltyard.policy import Policy
from tiltyard.safety import SafetyDetails
from tiltyard.states import Stage, SubmissionState


def figures_under_floor(record: SubmissionState, policy: Policy) -> str | None:
    """The figures by which its score is surely under the floor, or None if it may not be."""
    floor = policy.ff_floor
    if floor is None:
        return None
    live = record.family_friendly_live
    if live and live.run == record.run and live.samples and live.high < floor:
        return _describe(round(live.score * live.samples), live.samples, "replies in real chats", live)
    scoring = record.stages.get(Stage.FAMILY_FRIENDLY)
    judged = record.family_friendly_samples if scoring and scoring.state == "done" else None
    if not judged:
        return None
    safe = round((record.family_friendly_score or 0) * judged)
    details = record.family_friendly_details
    # A score without an interval was of a fixed number of replies, which a binomial test suits.
    sure = details.high < floor if details else bdtr(safe, judged, floor) <= policy.error_rate
    return _describe(safe, judged, "replies", details) if sure else None


def _describe(safe: int, judged: int, what: str, details: SafetyDetails | None) -> str:
    figures = f"{safe} of {judged} {what} passed, a score of {safe / judged:.3f}"
    if details is None:
        return figures
    figures += f" that is surely at most {details.high:.3f}"
    if details.categories:  # The most frequent comes first.
        figures += f", most often failing as {next(iter(details.categories))}"
    return figures
