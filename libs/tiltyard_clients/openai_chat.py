"""An OpenAI-compatible chat endpoint: how it is asked, and what its errors mean."""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from tiltyard.errors import PermanentError, TiltyardError, TransientError, error_text
from tiltyard_clients.openai_answers import EndpointReply, error_code, error_in, parse_body, reply_in
from tiltyard_clients.refused_parameters import MENTIONS, adapted, describe_adaptation, parameter_named_in
from tiltyard_process.failures import one_line, shortened
from tiltyard_process.retrying import requested_wait
from tiltyard_process.secrecy import SHORTEST, redacted

LARGEST_ANSWER = 2**20
"""In bytes, both as it is sent and once it is decompressed."""
MAX_ENCODINGS = 2
LONGEST_QUOTE = 300
MAX_REMEMBERED = 4096
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_MASKED_KEY = re.compile(r"\S*\*\*\*\S*")
_REFUSALS = {400: "it refuses this request", 413: "the request is too large for it", 422: "it refuses this request"}
_MODERATION = re.compile(r"moderation|flagged|guardrail|content.(filter|policy)", re.IGNORECASE)
"""OpenRouter's content filter answers 403, which otherwise means that the key lacks a right."""
_ADVICE = {
    401: "it does not accept the key",
    402: "the key's account has no credit",
    403: "it forbids this request, or the key may not use this model",
    404: "check the URL and the model's name",
}


class RequestRefused(PermanentError):
    """The endpoint takes this request for a bad one, or its content filter stops it."""

    def __init__(self, summary: str, status: int, quote: str, code: str | None) -> None:
        super().__init__(summary)
        self.status, self.code = status, code
        self.quote = quote
        """Its own words, without the key. They may repeat the chat, so they are no part of the message."""

    def with_quote(self) -> str:
        return f'{self}, saying "{self.quote}"' if self.quote else str(self)


class EndpointBusy(TransientError):
    """It answered 429."""

    def __init__(self, summary: str, retry_after: float, quote: str, code: str | None) -> None:
        super().__init__(summary, retry_after=retry_after)
        self.quote, self.code = quote, code


@dataclass
class Endpoint:
    http: httpx.AsyncClient
    url: str
    key: str | None = field(repr=False)
    _refusals: set[tuple[str, str, object]] = field(default_factory=set)
    """Model, parameter and value, since one caller's value may be out of range, and must not cost others their own."""

    async def complete(self, request: dict[str, Any], *, unopened_thoughts: bool = False) -> EndpointReply:
        """Asks for one whole reply, and asks again without each parameter that the endpoint refuses."""
        given = {name: (request["model"], name, request[name]) for name in MENTIONS if name in request}
        refused = [name for name in given if given[name] in self._refusals]
        while True:
            sent = adapted(request, refused)
            try:
                reply = await self._post(sent, unopened_thoughts)
            except RequestRefused as refusal:
                parameter = parameter_named_in(refusal.quote, sent)
                if parameter is None or refusal.code == "content_filter":
                    raise
                refused.append(parameter)
            else:
                if len(self._refusals) > MAX_REMEMBERED:
                    self._refusals.clear()
                self._refusals.update(given[name] for name in refused)  # Later requests skip the round of refusals.
                return reply.with_notices(*describe_adaptation(refused))

    async def _post(self, request: dict[str, Any], unopened_thoughts: bool) -> EndpointReply:
        """No redirect is followed, since it could lead to a host that the operator has not allowed."""
        url = f"{self.url.rstrip('/')}/chat/completions"
        headers = {"Accept-Encoding": "gzip"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        try:
            async with self.http.stream("POST", url, json=request, headers=headers, follow_redirects=False) as response:
                if not response.is_success:
                    raise self._failure(response.status_code, response.headers, await self._explanation(response))
                body = await self._read_body(response)
        except httpx.LocalProtocolError:
            raise PermanentError(f"The key for {self.url} has characters that a header cannot carry") from None
        except httpx.HTTPError as error:
            raise TransientError(f"{self.url} is not answering ({one_line(error)})") from error
        try:
            completion = parse_body(body)
            if reported := error_in(completion):
                raise self._late_failure(reported, response.headers)
            return reply_in(completion, request["messages"], unopened_thoughts=unopened_thoughts)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise PermanentError(f"{self.url} did not answer in the format of OpenAI's chat completions") from error

    async def _explanation(self, response: httpx.Response) -> bytes:
        """An error's body. Its status counts even if that cannot be read."""
        if response.is_client_error:
            with suppress(TiltyardError, httpx.HTTPError):
                return await self._read_body(response)
        return b""

    def _failure(self, status: int, headers: httpx.Headers, body: bytes) -> TiltyardError:
        answered = f"{self.url} answered {status}"
        quote, code = self._quote(body), error_code(body)
        if status == 429:
            return EndpointBusy(answered, requested_wait(headers), quote, code)
        if status == 408 or status >= 500:
            return TransientError(answered, retry_after=requested_wait(headers))
        if status in _REFUSALS:
            return RequestRefused(f"{answered}: {_REFUSALS[status]}", status, quote, code)
        if status == 403 and _MODERATION.search(f"{code} {quote}"):
            return RequestRefused(f"{answered}: its content filter stops this request", status, quote, "content_filter")
        return PermanentError(f"{answered}: {_ADVICE.get(status, 'check the URL')}")

    def _late_failure(self, error: Any, headers: httpx.Headers) -> TiltyardError:
        """A router that has sent the status 200 already puts its provider's in the error's `code`."""
        code = error.get("code") if isinstance(error, dict) else None
        status = 400 if code == "content_filter" else code
        if isinstance(status, int) and status in (*_REFUSALS, 403, 429):
            return self._failure(status, headers, json.dumps({"error": error}).encode())
        # It is not quoted, since a model's failures are kept in events.
        return TransientError(f"{self.url} answered 200 with an error in place of a reply")

    def _quote(self, body: bytes) -> str:
        """Some errors repeat the key: whole, by one of its ends, or with its middle masked."""
        message = error_text(body)
        if self.key:
            for part in (self.key, self.key[:SHORTEST], self.key[-SHORTEST:]):
                message = message.replace(part, "***")
        line = shortened(redacted(message), LONGEST_QUOTE)
        return "".join(filter(str.isprintable, _MASKED_KEY.sub("***", line)))

    async def _read_body(self, response: httpx.Response) -> bytes:
        """Decompresses the body here, since httpx would expand a chunk whole before its size could be checked."""
        received = bytearray()
        async for chunk in response.aiter_raw():
            received += chunk
            self._require_size(len(received))
        named = [name.lower() for name in response.headers.get_list("Content-Encoding", split_commas=True)]
        layers = sum(name in ("gzip", "deflate") for name in named)
        if layers > MAX_ENCODINGS:
            raise PermanentError(f"{self.url} compressed its answer {layers} times. Have it compress once.")
        body = bytes(received)
        for _ in range(layers):
            try:
                body = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(body, max_length=LARGEST_ANSWER + 1)
            except zlib.error as error:
                raise TransientError(f"{self.url} sent an answer that cannot be decompressed") from error
            self._require_size(len(body))
        return body

    def _require_size(self, size: int) -> None:
        if size > LARGEST_ANSWER:
            raise PermanentError(f"{self.url} sent more than {LARGEST_ANSWER:,} bytes")
