"""The remote engine: vLLM, llama.cpp or another OpenAI-compatible completions server generates from our token ids.

Replies are streamed, and stop words are sought here as well, so a server's limits on them change no reply.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from tiltyard.chat import FinishReason
from tiltyard.errors import PermanentError, TiltyardError, TransientError, one_line
from tiltyard_modeling.loader import context_length, load_config
from tiltyard_predictor.candidates import Candidate, Generation, Stopping

MOST_STOP_WORDS = 4
"""OpenAI's limit, and the default one of recent versions of vLLM."""
MOST_BIASES = 1024
_SAMPLING = {"top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
_UNPARSED = re.compile("Failed to parse input|does not match the expected")


class _BrokenCharacter(TransientError):
    """llama.cpp fails a whole request when one candidate is not valid UTF-8, as when the token limit cuts it."""


class RemoteEngine:
    device = "remote"

    def __init__(
        self, http: httpx.AsyncClient, card: dict[str, Any], slots: int | None, config: Any, stopping: Stopping
    ) -> None:
        """`card` is the server's entry for the model. `slots` is the largest `n` that a llama.cpp server takes."""
        self.description = f"a completions server ({card.get('owned_by') or 'of an unknown kind'})."
        self.context_length = min(context_length(config), card.get("max_model_len") or 2**31)
        self._http, self._model, self._slots, self._stopping = http, card["id"], slots, stopping
        self._vocabulary = stopping.encoder.vocabulary
        self._spare_ids = range(self._vocabulary, config.get_text_config().vocab_size)

    async def generate(self, generation: Generation) -> None:
        at_once = self._slots or len(generation.candidates)
        for first in range(0, len(generation.candidates), at_once):
            try:
                await self._write(generation, first, generation.candidates[first : first + at_once])
            except httpx.HTTPError as error:
                raise TransientError(f"The completions server is not answering ({one_line(error)})") from error
            except (ValueError, LookupError, TypeError) as error:
                raise TransientError("The completions server did not answer in OpenAI's format") from error

    def request(self, generation: Generation, first: int, count: int) -> dict[str, Any]:
        params, controls = generation.params, self._stopping.encoder.control_ids
        stop_ids = {controls[word] for word in params.stopping_words if word in controls}
        stop_ids |= set() if generation.ignore_eos else self._stopping.end_ids
        request = (
            params.model_dump(include=_SAMPLING)
            | {
                "model": self._model,
                "prompt": generation.prompt,
                "n": count,
                "temperature": 0 if params.greedy else params.temperature,
                "top_k": min(params.top_k, self._vocabulary),
                "max_tokens": params.max_output_tokens,
                "seed": generation.seed % 2**30 + first,  # Both servers add each candidate's number.
                "ignore_eos": generation.ignore_eos,
                "logprobs": 1,
                "stream": True,
                "logit_bias": dict.fromkeys(map(str, self._spare_ids[:MOST_BIASES]), -100),
            }
        )
        if self._slots is None:
            words = sorted((word for word in params.stopping_words if word not in controls), key=len)
            keep_text = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
            stops = {"stop": words[:MOST_STOP_WORDS], "include_stop_str_in_output": True}
            return request | keep_text | stops | {"stop_token_ids": sorted(stop_ids)}
        stop_tokens = [self._stopping.decode([number]) for number in sorted(stop_ids)]
        return request | {
            "repeat_penalty": params.repetition_penalty,
            # It has one window for all penalties, and only the repetition penalty should look at the prompt.
            "repeat_last_n": params.max_output_tokens
            + (len(generation.prompt) if params.repetition_penalty != 1 else 0),
            "samplers": ["penalties", "temperature", "min_p", "top_k", "top_p"],
            "stop": [*params.stopping_words, *stop_tokens],
            "preserved_tokens": stop_tokens,
        }

    async def _write(self, generation: Generation, first: int, candidates: list[Candidate]) -> None:
        try:
            await self._stream(generation, candidates, self.request(generation, first, len(candidates)))
        except _BrokenCharacter:
            if len(candidates) == 1:
                candidates[0].add_text("", [], "length")
            for number, candidate in enumerate(candidates, first):
                if not candidate.finish_reason:  # Alone, under its own seed, it shows whether it is the broken one.
                    candidate.clear()
                    await self._write(generation, number, [candidate])

    async def _stream(self, generation: Generation, candidates: list[Candidate], request: dict[str, Any]) -> None:
        async with self._http.stream("POST", "completions", json=request) as response:
            if not response.is_success:
                raise _failure(response.status_code, await response.aread())
            async for data in _events(response):
                if "choices" not in (event := json.loads(data)):
                    raise _failure(500, data)
                for choice in event["choices"]:
                    if not (candidate := candidates[choice["index"]]).finish_reason:
                        self._hear(candidate, choice)
                generation.on_progress()
                if all(candidate.finish_reason for candidate in candidates):
                    return  # Hanging up ends what the server is still writing.
        raise TransientError("The completions server broke off its reply")

    def _hear(self, candidate: Candidate, choice: dict[str, Any]) -> None:
        scores, reason = choice.get("logprobs") or {}, choice.get("finish_reason")
        chances = scores.get("token_logprobs") or [token["logprob"] for token in scores.get("content") or ()]
        if not chances and choice["text"] and not reason:
            chances = [0.0]  # A server without log-probabilities: its tokens are still counted.
        finish: FinishReason | None = None if not reason else "length" if reason == "length" else "stop"
        candidate.add_text(choice["text"], [chance or 0.0 for chance in chances], finish)


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    """Split as bytes: httpx would also end a line at a Unicode line separator inside a reply."""
    unread = b""
    async for chunk in response.aiter_bytes():
        *lines, unread = (unread + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                yield data


def _failure(status: int, body: bytes) -> TiltyardError:
    message = _message(body)
    kind = PermanentError if status in (400, 422) else _BrokenCharacter if _UNPARSED.search(message) else TransientError
    return kind(f"The completions server answered {status}: {message}")


def _message(body: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        answer = json.loads(body)
        return str(answer.get("error", answer)["message"])[:300]
    return body.decode(errors="replace")[:300]


@asynccontextmanager
async def open_remote_engine(url: str, key: str, folder: Path, stopping: Stopping) -> AsyncIterator[RemoteEngine]:
    """Waits for the server, which may still be loading."""
    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"},
        timeout=httpx.Timeout(None, connect=5),
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        trust_env=False,
    ) as http:
        card, slots = (await _once_up(http, "models"))["data"][0], None
        if card.get("owned_by") == "llamacpp":
            await _once_up(http, "health")
            facts = await _once_up(http, url.rstrip("/").removesuffix("/v1") + "/props")
            slots, card["max_model_len"] = facts["total_slots"], facts["default_generation_settings"]["n_ctx"] - 1
        yield RemoteEngine(http, card, slots, load_config(folder), stopping)


async def _once_up(http: httpx.AsyncClient, path: str) -> Any:
    while True:
        with suppress(httpx.TransportError):
            if (response := await http.get(path)).is_success:
                return response.json()
            if response.status_code < 500:
                raise PermanentError(
                    f"The completions server answered {response.status_code} at {response.url.path}. "
                    "Check TILTYARD_SERVER_COMMAND."
                )
        await asyncio.sleep(0.1)
