"""One request to an OpenAI-compatible chat endpoint."""

import json
from contextlib import suppress
from typing import Any

import httpx

from tiltyard.chat import Reply, Usage
from tiltyard.errors import PermanentError, TransientError, one_line

LARGEST_ANSWER = 2**20


async def request_chat_completion(
    http: httpx.AsyncClient, base_url: str, key: str | None, request: dict[str, Any]
) -> Reply:
    """Asks for one whole reply. No redirect is followed, and no error body is repeated: some quote the key."""
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    body = bytearray()
    try:
        async with http.stream(
            "POST", f"{base_url.rstrip('/')}/chat/completions", json=request, headers=headers, follow_redirects=False
        ) as response:
            status = response.status_code
            if status in (408, 429) or status >= 500:
                raise TransientError(f"{base_url} answered {status}")
            if not response.is_success:
                raise PermanentError(f"{base_url} answered {status}: check the URL, the model's name and the key")
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > LARGEST_ANSWER:
                    raise PermanentError(f"{base_url} sent more than {LARGEST_ANSWER:,} bytes")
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
