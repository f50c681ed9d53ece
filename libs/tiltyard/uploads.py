"""An upload: the files of a model or an adapter, which a client sends to the gateway by their SHA-256."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, field_validator

from tiltyard.file_names import is_model_file, is_plain_name
from tiltyard.validation import SHA256, UPLOAD_ID, Input

MAX_FILES = 1000
LABEL_PREFIX = "/uploads/"
"""It begins the `model_repo` of an uploaded model, which so never names a stranger's repository on the hub."""

UploadId = Annotated[str, Field(pattern=UPLOAD_ID)]


class UploadFile(Input):
    size: int = Field(ge=0, lt=2**50, description="In bytes")
    sha256: str = Field(pattern=SHA256)


class UploadRequest(Input):
    """Declares the files of an upload, before any of them is sent."""

    files: dict[str, UploadFile] = Field(min_length=1, max_length=MAX_FILES, description="By name")

    @field_validator("files")
    @classmethod
    def _check_names(cls, files: dict[str, UploadFile]) -> dict[str, UploadFile]:
        for name in files:
            if not is_plain_name(name):
                raise ValueError(
                    f"{name[:80]!r} should be a plain file name: up to 200 ASCII letters, digits and `_.+-`, "
                    "with no folder, no `..` and no dot at its start"
                )
            if not is_model_file(name):
                raise ValueError(f"{name!r} is no file of a model or an adapter. Leave it out")
        if len({name.lower() for name in files}) < len(files):
            raise ValueError("two names differ only in case, which not every file system tells apart. Rename one")
        return files


class Upload(BaseModel, frozen=True):
    """What the gateway still needs of an upload."""

    upload_id: str = Field(description="For a submission's `upload`. The same files of the same owner get the same id")
    missing: list[str] = Field(description="The files to send")
    arriving: list[str] = Field(description="The files that another request is sending. Ask again later")

    @property
    def complete(self) -> bool:
        return not (self.missing or self.arriving)


class UploadSummary(BaseModel, frozen=True):
    upload_id: str
    size: int = Field(description="In bytes, with the files that it shares with other uploads")
    submissions: list[str] = Field(description="The live submissions that keep it")
    last_used: datetime


class UploadUsage(BaseModel, frozen=True):
    """An owner's uploads, oldest first, and how much of a key's quota they take."""

    uploads: list[UploadSummary]
    used: int = Field(description="In bytes. A file that several uploads share counts once")
    quota: int


def is_label(repo: str) -> bool:
    name = repo.removeprefix(LABEL_PREFIX)
    return repo.startswith(LABEL_PREFIX) and "/" not in name and name not in (".", "..")


def label_for(folder_name: str) -> str:
    """Make the `model_repo` of an uploaded folder. Its submissions' ids come from it."""
    name = "".join(filter(str.isprintable, folder_name))[:200].strip(". ")
    return LABEL_PREFIX + (name or "model")
