"""One signed post to one URL. No error quotes the URL, its host or the answer's body, since each may hold a secret."""

import asyncio
import hashlib
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime

import httpx
import standardwebhooks

from tiltyard.errors import TransientError
from tiltyard_notifier.notifications import Notification
from tiltyard_process.retrying import LONGEST_DELAY, requested_wait

_REFUSING_CONTENT = (400, 403, 413, 422)
"""The statuses that may be about one post's content, so that the next could pass."""


class PostFailed(TransientError):
    def __init__(self, cause: str, *, refuses_content: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(cause, retry_after=retry_after)
        self.refuses_content = refuses_content


class Webhook:
    def __init__(self, http: httpx.AsyncClient, url: str, keys: Sequence[bytes], timeout: float) -> None:
        self.signs = bool(keys)
        self.key = hashlib.sha256(url.encode()).hexdigest()
        """Its name in the bucket of cursors."""
        self._http = http
        self._url = url
        self._signers = [standardwebhooks.Webhook(key) for key in keys]
        self._timeout = timeout

    async def post(self, notification: Notification) -> None:
        now = datetime.now(UTC)
        headers = {"webhook-id": notification.id, "webhook-timestamp": str(int(now.timestamp()))}
        headers["Content-Type"] = "application/json"
        # There is a signature for each key, so that receivers can move from one key to the next at their own pace.
        if signatures := [signer.sign(notification.id, now, notification.body) for signer in self._signers]:
            headers["webhook-signature"] = " ".join(signatures)
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._http.stream("POST", self._url, content=notification.body, headers=headers) as response,
            ):
                pass  # The body is not read, so a receiver cannot send too much of it.
        except TimeoutError:
            raise PostFailed(f"it did not answer in {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # The second is for a redirect to a malformed address.
            raise PostFailed(_describe(error)) from None
        if not response.is_success:
            advice = ", and redirects are not followed" if response.is_redirect else ""
            raise PostFailed(
                f"it answered {response.status_code}{advice}",
                refuses_content=response.status_code in _REFUSING_CONTENT,
                retry_after=min(requested_wait(response.headers), LONGEST_DELAY),
            )


def _describe(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its certificate is not trusted (SSL_CERT_FILE names your own authorities)"
        cause = cause.__cause__ or cause.__context__
    return f"it cannot be reached ({type(error).__name__})"
