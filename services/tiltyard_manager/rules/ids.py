"""Submission ids, by Chaiverse's formulas."""

import hashlib
import re
from datetime import date

from tiltyard.submissions import BlendSubmission, FunctionSubmission, ModelSubmission, Submission, is_folder

LONGEST = 32


def _slug(name: str) -> str:
    # An id that began with a dash would read as a flag on the command line.
    return re.sub(r"[^a-z0-9]", "-", name.lower()).lstrip("-") or "model"


def slug_of(submission: Submission, day: date) -> str:
    """Versions are counted for each slug."""
    if not isinstance(submission, ModelSubmission):
        return versioned_id(submission, 1, day)
    repo = submission.model_repo
    return _slug(repo.rpartition("/")[2] if is_folder(repo) else repo)


def _dated_id(submission: BlendSubmission | FunctionSubmission, version: int, day: date) -> str:
    if isinstance(submission, FunctionSubmission):
        kind, name = "function", submission.model_name or submission.model
    else:
        kind, name = "blend", submission.model_name or "mix"
    suffix = f"-{version}" if version > 1 else ""
    return f"{kind}_{_slug(name)[:24]}{suffix}_{day}"


def versioned_id(submission: Submission, version: int, day: date) -> str:
    if not isinstance(submission, ModelSubmission):
        return _dated_id(submission, version, day)
    slug = slug_of(submission, day)
    plain = f"{slug}_v{version}"
    if len(plain) <= LONGEST:
        return plain
    digest = int(hashlib.sha256(submission.model_repo.encode()).hexdigest(), 16) % 100_000
    suffix = f"_{digest}_v{version}"
    return slug[: LONGEST - len(suffix)] + suffix
