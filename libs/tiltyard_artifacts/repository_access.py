"""Which repositories and folders a developer's submission may read, and where it has the operator's hub token."""

import os
from contextlib import suppress
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard.keys import Access
from tiltyard.submissions import ModelSubmission, is_folder
from tiltyard_process.settings.model import Settings


def require_readable(repo: str, access: Access | None, settings: Settings) -> None:
    """Refuse a repository that the key may not read. Without `access` it is the operator's, who may read any."""
    if access is None:
        return
    if is_folder(repo):
        _require_allowed_folder(Path(repo), settings)
    elif access.namespaces is not None and not may_use_token(repo, access):
        allowed = ", ".join(f"{name}/*" for name in access.namespaces) or "none"
        raise PermanentError(f"This key may not read {repo}. Its repositories are: {allowed}.")


def may_use_token(repo: str, access: Access | None) -> bool:
    """A developer's key has the operator's token only within its namespaces."""
    if access is None:
        return True
    namespace, slash, _ = repo.lower().partition("/")
    return bool(slash) and namespace in map(str.lower, access.namespaces or ())


def require_readable_model(submission: ModelSubmission, access: Access | None, settings: Settings) -> None:
    """An upload's `model_repo` is a label, so there is nothing to check. The gateway checks whose upload it is."""
    if submission.upload:
        return
    try:
        require_readable(submission.model_repo, access, settings)
    except PermanentError as error:
        if is_folder(submission.model_repo):
            raise PermanentError(f"{error} To send a folder from your own machine, add --upload.") from error
        raise


def _require_allowed_folder(folder: Path, settings: Settings) -> None:
    entries = (entry.strip() for entry in (settings.allowed_folders or "").split(","))
    roots = [os.path.realpath(Path(entry).expanduser()) for entry in entries if entry]

    def is_allowed(path: Path) -> bool:
        return any(Path(os.path.realpath(path)).is_relative_to(root) for root in roots)

    if not is_allowed(folder):
        raise PermanentError(
            f"This key may not read the folder {folder}. The operator can allow it in TILTYARD_ALLOWED_FOLDERS."
        )
    with suppress(OSError):  # The quantizer says so, and the gateway may not have the folder at all.
        for pattern in ("*", "*/*"):  # transformers also reads one level down, for chat templates.
            for path in folder.glob(pattern):
                if not is_allowed(path):
                    raise PermanentError(
                        f"{path} is a link that leads out of the allowed folders. Put the file itself there."
                    )
