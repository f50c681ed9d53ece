"""Submission ids, by Chaiverse's formula."""

import hashlib
import re

from tiltyard.submissions import ModelSubmission, is_folder

LONGEST = 32


def slug_of(submission: ModelSubmission) -> str:
    """Versions are counted for each slug."""
    repo = submission.model_repo
    name = repo.rpartition("/")[2] if is_folder(repo) else repo
    # An id that began with a dash would read as a flag on the command line.
    return re.sub(r"[^a-z0-9]", "-", name.lower()).lstrip("-") or "model"


def versioned_id(submission: ModelSubmission, version: int) -> str:
    slug = slug_of(submission)
    if len(plain := f"{slug}_v{version}") <= LONGEST:
        return plain
    digest = int(hashlib.sha256(submission.model_repo.encode()).hexdigest(), 16) % 100_000
    suffix = f"_{digest}_v{version}"
    return slug[: LONGEST - len(suffix)] + suffix
