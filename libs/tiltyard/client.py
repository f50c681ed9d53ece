"""The Python client of the gateway."""

import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx

from tiltyard.chat import Conversation, Reply
from tiltyard.errors import ApiError, TiltyardError, one_line
from tiltyard.records import Action, Record, Status
from tiltyard.submissions import ModelSubmission
from tiltyard.validation import validate


class Client:
    """Every failure is a `TiltyardError`; an answer of the gateway that is not a success is an `ApiError`."""

    def __init__(self, url: str, api_key: str, *, timeout: float = 330.0) -> None:
        self.url = url.rstrip("/")
        headers = {b"Authorization": f"Bearer {api_key.strip()}".encode()}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(timeout, connect=10))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, submission: ModelSubmission | Mapping[str, Any], *, replaces: str | None = None) -> str:
        """Submit a model and return its id. The submission `replaces` is deactivated once this one is deployed."""
        body = validate(ModelSubmission, submission).model_dump(mode="json")
        params = {"replaces": replaces} if replaces else {}
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        return str(self._send("POST", "/models/submit", json=body, params=params, headers=headers)["submission_id"])

    def statuses(self) -> dict[str, Status]:
        return {name: Status(status) for name, status in self._send("GET", "/models/").items()}

    def record(self, submission_id: str, *, logs_from: int = 0) -> Record:
        """The record, with its log from entry number `logs_from` on."""
        return _record(self._send("GET", _path(submission_id), params={"logs_from": logs_from}))

    def follow(self, submission_id: str, *, logs_from: int = 0, interval: float = 0.25) -> Iterator[Record]:
        """Yield the record again and again, each time with only the log entries that are new."""
        while True:
            record = self.record(submission_id, logs_from=logs_from)
            logs_from += len(record.logs)
            yield record
            time.sleep(interval)

    def act(self, submission_id: str, action: Action | str) -> Record:
        return _record(self._send("POST", f"{_path(submission_id)}/{Action(action)}"))

    def chat(self, submission_id: str, conversation: Conversation | Mapping[str, Any]) -> Reply:
        body = validate(Conversation, conversation).model_dump(mode="json")
        return Reply.model_validate(self._send("POST", f"{_path(submission_id)}/chat", json=body))

    def _send(self, method: str, path: str, **request: Any) -> Any:
        try:
            response = self._http.request(method, self.url + path, **request)
            body = response.json()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TiltyardError(
                f"Cannot reach Tiltyard at {self.url} ({one_line(error)}). "
                "Start it with `tiltyard up`, or check TILTYARD_URL."
            ) from error
        except ValueError as error:
            raise ApiError(
                response.status_code, f"{self.url} answered {response.status_code} without JSON. Is it Tiltyard?"
            ) from error
        if not response.is_success:
            raise ApiError(response.status_code, str(body.get("detail", body) if isinstance(body, dict) else body))
        return body


def _path(submission_id: str) -> str:
    if not submission_id.strip(". "):
        raise TiltyardError("The submission id is empty. `tiltyard list` shows the ids.")
    return f"/models/{quote(submission_id.strip(), safe='')}"


def _record(body: object) -> Record:
    return validate(Record, body, lenient=True)
