"""The hub's failures, translated once into plain messages and into the two kinds that the runner knows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx
import httpx2
from huggingface_hub import get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

from tiltyard.errors import PermanentError, TiltyardError, TransientError
from tiltyard_process.failures import one_line
from tiltyard_process.retrying import requested_wait

RATE_LIMIT_WAIT = 80.0
"""Where a 429 names no time. The default four waits then outlast the hub's window of five minutes."""


def _token_advice(repo: str, anonymous: bool) -> str:
    if anonymous:
        namespace, _, _ = repo.partition("/")
        return f"ask an admin for a key with `--namespace {namespace}`, since this one reads only what is public"
    return "check that HF_TOKEN on the server may read it" if get_token() else "set HF_TOKEN on the server"


def error_for_status(
    repo: str, revision: str | None, status: int, headers: Mapping[str, str], *, anonymous: bool = False
) -> TiltyardError:
    code = headers.get("X-Error-Code")
    token_advice = _token_advice(repo, anonymous)
    if status == 429:
        advice = "" if anonymous or get_token() else ". With HF_TOKEN set on the server, its limit is higher"
        wait = requested_wait(headers) or RATE_LIMIT_WAIT
        return TransientError(f"The hub answered 429 (too many requests) for {repo}{advice}", retry_after=wait)
    if status == 408 or status >= 500:
        return TransientError(f"The hub answered {status} for {repo}", retry_after=requested_wait(headers))
    if code == "GatedRepo":
        return PermanentError(f"{repo} is gated. Accept its terms on the hub, and {token_advice}.")
    if code == "EntryNotFound":
        return PermanentError(f"{repo} lists a file that the hub does not have. Upload the model again.")
    if code == "RevisionNotFound" or (status == 404 and revision and code is None):
        return PermanentError(f"{repo} has no revision {revision!r}. Name a branch, a tag or a commit that it has.")
    if status == 403:
        return PermanentError(f"The hub refuses access to {repo} (403). Check the name, and {token_advice}.")
    if status in (401, 404):
        return PermanentError(f"The hub has no repository {repo}. Check the name; if it is private, {token_advice}.")
    return PermanentError(f"The hub answered {status} for {repo}. Check the name and the revision.")


@contextmanager
def translate_hub_errors(repo: str, revision: str | None, action: str, *, anonymous: bool = False) -> Iterator[None]:
    """Translate the errors of both clients: huggingface_hub uses httpx2, whose errors are not httpx's."""
    try:
        yield
    except HfHubHTTPError as error:
        response = error.response
        raise error_for_status(repo, revision, response.status_code, response.headers, anonymous=anonymous) from error
    except OfflineModeIsEnabled as error:
        raise PermanentError(f"HF_HUB_OFFLINE is set, so {repo} is out of reach. Unset it, or use a folder.") from error
    except (httpx.TimeoutException, httpx2.TimeoutException) as error:
        raise TransientError(f"{action} timed out") from error
    except (httpx.HTTPError, httpx2.HTTPError) as error:
        raise TransientError(f"{action} was cut off ({one_line(error)})") from error
