"""Submission ids, by Chaiverse's formulas."""

import hashlib
import re
from datetime import date

from tiltyard.submissions import FunctionSubmission, ModelSubmission, Submission, is_folder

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


def versioned_id(submission: Submission, version: int, day: date) -> str:
    if not isinstance(submission, ModelSubmission):
        kind, default = (
            ("function", submission.model) if isinstance(submission, FunctionSubmission) else ("blend", "mix")
        )
        return f"{kind}_{_slug(submission.model_name or default)[:24]}{f'-{version}' * (version > 1)}_{day}"
    slug = slug_of(submission, day)
    if len(plain := f"{slug}_v{version}") <= LONGEST:
        return plain
    digest = int(hashlib.sha256(submission.model_repo.encode()).hexdigest(), 16) % 100_000
    suffix = f"_{digest}_v{version}"
    return slug[: LONGEST - len(suffix)] + suffix
