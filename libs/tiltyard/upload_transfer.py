"""Sends a local folder to the gateway. Files are streamed, and those that the gateway has already are skipped."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from tiltyard.errors import ApiError, PermanentError
from tiltyard.submissions import ModelSubmission, kind_of
from tiltyard.upload_selection import select_files
from tiltyard.uploads import Upload, UploadFile, UploadRequest, label_for
from tiltyard.validation import validate

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**20
POLL_SECONDS = 2.0
_PASSING_STATUSES = (408, 409, 429, 502, 503, 504)
"""After these, the same file may get through. With 409, another request has begun to send it."""
_PAUSES = wait_exponential(max=60)
_PLACEHOLDER_ID = "0" * 32

UploadStep = Literal["hashing", "sending", "waiting"]


class UploadProgress(NamedTuple):
    step: UploadStep
    """It is `waiting` while another request of the same owner sends the file."""
    name: str
    done: int
    size: int
    """Of this file, in bytes."""


OnProgress = Callable[[UploadProgress], None]


@dataclass(frozen=True)
class UploadedFolder:
    upload_id: str
    label: str
    sent: dict[str, int]
    """The size of each file that was sent, by name."""
    skipped: dict[str, int]
    """The same of those that the gateway had already."""
    left_out: list[str]
    """What the folder has, and the model does not need."""

    @property
    def fields(self) -> dict[str, str]:
        """What a submission needs to name it."""
        return {"model_repo": self.label, "upload": self.upload_id}


def with_upload(fields: Mapping[str, Any], upload: Callable[[Path], UploadedFolder]) -> dict[str, Any]:
    """Upload the folder in `model_repo`, and return the fields that submit it. A mistake in them is found first."""
    folder = fields.get("model_repo")
    if kind_of(fields) is not ModelSubmission or not isinstance(folder, str | Path):
        raise PermanentError("Only a model can be uploaded. Name its folder in model_repo.")
    validate(ModelSubmission, {**fields, "model_repo": label_for(""), "upload": _PLACEHOLDER_ID})
    return {**fields, **upload(Path(folder)).fields}


@dataclass
class FolderTransfer:
    """One upload of a folder. `send` makes a request of the gateway, and returns its JSON."""

    folder: Path
    send: Callable[..., Any]
    retry_for: float
    on_progress: OnProgress
    _files: dict[str, UploadFile] = field(default_factory=dict)
    _sent: dict[str, int] = field(default_factory=dict)
    _has_reached_gateway: bool = False

    def run(self) -> UploadedFolder:
        try:
            sizes, left_out = select_files(self.folder)
            if left_out:
                log.info("The upload of %s leaves out %s.", self.folder, ", ".join(left_out))
            self._files = {name: self._describe(name, size) for name, size in sizes.items()}
            upload = self._send_until_complete()
        except OSError as error:
            raise PermanentError(f"Cannot read {error.filename or self.folder}: {error.strerror}.") from error
        skipped = {name: size for name, size in sizes.items() if name not in self._sent}
        label = label_for(self.folder.resolve().name)
        return UploadedFolder(upload.upload_id, label, self._sent, skipped, left_out)

    def _describe(self, name: str, size: int) -> UploadFile:
        hasher = hashlib.sha256()
        for chunk in self._read(name, size, "hashing"):
            hasher.update(chunk)
        return UploadFile(size=size, sha256=hasher.hexdigest())

    def _send_until_complete(self) -> Upload:
        """A round that breaks off is tried again. Each file that gets through renews the patience."""
        while True:
            retrying = Retrying(
                retry=retry_if_exception(self._may_pass),
                wait=_PAUSES,
                stop=lambda state: state.idle_for >= self.retry_for,
                before_sleep=_announce_retry,
                reraise=True,
            )
            upload = retrying(self._send_round)
            if upload.complete:
                return upload

    def _send_round(self) -> Upload:
        """Ask what is missing, and send it. The answer is from before the sending, so a last round confirms it."""
        request = validate(UploadRequest, {"files": self._files})
        upload = Upload.model_validate(self.send("POST", "/uploads", json=request.model_dump()))
        self._has_reached_gateway = True
        for number, name in enumerate(upload.missing):
            try:
                self._send_file(upload.upload_id, name)
            except Exception as error:
                if number == 0 or not self._may_pass(error):
                    raise
                break
        if upload.arriving and not upload.missing:
            name = upload.arriving[0]
            self.on_progress(UploadProgress("waiting", name, 0, self._files[name].size))
            time.sleep(POLL_SECONDS)
        return upload

    def _send_file(self, upload_id: str, name: str) -> None:
        if name in self._sent:
            raise PermanentError(
                f"{name} was sent, and is missing again. Have the operator check that all gateways have the same "
                "TILTYARD_ARTIFACT_URL."
            )
        size = self._files[name].size
        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        try:
            self.send("PUT", f"/uploads/{upload_id}/{name}", content=self._read(name, size, "sending"), headers=headers)
        except ApiError as error:
            if error.status != httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                raise
            # The gateway has agreed to this size, so the refusal is not its own.
            raise ApiError(
                error.status,
                f"A proxy in front of the gateway refuses {name} for its {size:,} bytes. "
                "Have the operator lift the proxy's ceiling on request bodies for /uploads.",
            ) from error
        self._sent[name] = size

    def _read(self, name: str, size: int, step: UploadStep) -> Iterator[bytes]:
        path = self.folder / name
        done = 0
        self.on_progress(UploadProgress(step, name, done, size))
        with path.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                done += len(chunk)
                if done > size:
                    break
                yield chunk
                self.on_progress(UploadProgress(step, name, done, size))
        if done != size:
            raise PermanentError(f"{path} changed during the upload. Upload it again once it is written.")

    def _may_pass(self, error: BaseException) -> bool:
        """A gateway that was never reached is more likely a wrong address than an outage."""
        if isinstance(error, ApiError):
            return error.status in _PASSING_STATUSES
        return self._has_reached_gateway and isinstance(error.__cause__, httpx.TransportError)


def _announce_retry(state: RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    if error and state.attempt_number == 1:
        log.warning("The upload broke off, and will resume: %r", error.__cause__ or error)
