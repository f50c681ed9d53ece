"""One request to an OpenAI-compatible chat endpoint."""

import json
import zlib
from contextlib import suppress
from typing import Any

import httpx

from tiltyard.chat import Reply, Usage
from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard.retrying import requested_wait

LARGEST_ANSWER = 2**20
"""In bytes, both as it is sent and once it is decompressed."""
MAX_ENCODINGS = 2
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


async def request_chat_completion(
    http: httpx.AsyncClient, base_url: str, key: str | None, request: dict[str, Any]
) -> Reply:
    """Asks for one whole reply. No redirect is followed, and no error body is repeated: some quote the key."""
    headers = {"Accept-Encoding": "gzip"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    try:
        async with http.stream(
            "POST", f"{base_url.rstrip('/')}/chat/completions", json=request, headers=headers, follow_redirects=False
        ) as response:
            status = response.status_code
            if status in (408, 429) or status >= 500:
                raise TransientError(f"{base_url} answered {status}", retry_after=requested_wait(response.headers))
            if not response.is_success:
                raise PermanentError(f"{base_url} answered {status}: check the URL, the model's name and the key")
            body = await _read_body(response, base_url)
    except httpx.LocalProtocolError:
        raise PermanentError(f"The key for {base_url} has characters that a header cannot carry") from None
    except httpx.HTTPError as error:
        raise TransientError(f"{base_url} is not answering ({one_line(error)})") from error
    try:
        answer = json.loads(body)
        choice = answer["choices"][0]
        usage = None
        with suppress(ValueError):
            usage = Usage.model_validate(answer.get("usage"))
        return Reply(
            model_input=json.dumps(request["messages"], ensure_ascii=False),
            # Encoding drops half a surrogate pair.
            model_output=(choice["message"]["content"] or "").encode(errors="ignore").decode().strip(),
            finish_reason="length" if choice.get("finish_reason") == "length" else "stop",
            usage=usage,
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise PermanentError(f"{base_url} did not answer in the format of OpenAI's chat completions") from error


async def _read_body(response: httpx.Response, base_url: str) -> bytes:
    """Decompresses the body here, since httpx would expand a chunk whole before its size could be checked."""
    received = bytearray()
    async for chunk in response.aiter_raw():
        received += chunk
        _require_size(len(received), base_url)
    named = [name.lower() for name in response.headers.get_list("Content-Encoding", split_commas=True)]
    layers = sum(name in ("gzip", "deflate") for name in named)
    if layers > MAX_ENCODINGS:
        raise PermanentError(f"{base_url} compressed its answer {layers} times. Have it compress once.")
    body = bytes(received)
    for _ in range(layers):
        try:
            body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, max_length=LARGEST_ANSWER + 1)
        except zlib.error as error:
            raise TransientError(f"{base_url} sent an answer that cannot be decompressed") from error
        _require_size(len(body), base_url)
    return body


def _require_size(size: int, base_url: str) -> None:
    if size > LARGEST_ANSWER:
        raise PermanentError(f"{base_url} sent more than {LARGEST_ANSWER:,} bytes")
