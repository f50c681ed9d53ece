"""The candidate replies to one prompt, and when each ends. Both engines fill them in. Knows no tensors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from tiltyard.chat import FinishReason, cut_at_stop
from tiltyard.generation import GenerationParams
from tiltyard_modeling.tokenization import PromptEncoder


class Stopping:
    def __init__(self, encoder: PromptEncoder, configs: Iterable[Any]) -> None:
        self.encoder = encoder
        declared = [getattr(source, "eos_token_id", None) for source in (encoder.tokenizer, *configs)]
        self.end_ids = {i for ids in declared if ids is not None for i in (ids if isinstance(ids, list) else [ids])}
        self.control_starts = _starts(encoder.control_ids)

    def decode(self, tokens: list[int]) -> str:
        """Control tokens are kept, since one may be a stop word."""
        if backend := getattr(self.encoder.tokenizer, "backend_tokenizer", None):
            return str(backend.decode(tokens, skip_special_tokens=False))
        return str(self.encoder.tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False))


def _starts(words: Iterable[str]) -> set[str]:
    return {word[:length] for word in words for length in range(1, len(word))}


class Candidate:
    def __init__(self, stopping: Stopping, params: GenerationParams, *, ignore_eos: bool = False) -> None:
        self._stopping = stopping
        self._params = params
        self._end_ids = set() if ignore_eos else stopping.end_ids
        self.clear()

    def clear(self) -> None:
        self.tokens: list[int] = []
        """Empty with a remote engine, which sends text."""
        self.length = 0
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self._said = ""
        self._log_probability = 0.0

    @property
    def mean_log_probability(self) -> float:
        return self._log_probability / max(self.length, 1)

    @property
    def certain_text(self) -> str:
        """What the reply will begin with, however it goes on."""
        if self.finish_reason:
            return self.text
        said, stop_starts = self._said.rstrip("\ufffd"), _starts(self._params.stopping_words)
        for starts in (stop_starts, self._stopping.control_starts):
            said = said[: next((i for i in range(max(len(said) - 200, 0), len(said)) if said[i:] in starts), None)]
        return self._stopping.encoder.without_control_tokens(said).strip()

    def add(self, token: int, log_probability: float) -> None:
        self.tokens.append(token)
        ended = token in self._end_ids
        self._said = self._stopping.decode(self.tokens[:-1] if ended else self.tokens)
        full = len(self.tokens) >= self._params.max_output_tokens
        self.add_text("", [log_probability], "stop" if ended else "length" if full else None)

    def add_text(self, text: str, log_probabilities: list[float], finish_reason: FinishReason | None) -> None:
        self._said += text
        self.length += len(log_probabilities)
        self._log_probability += sum(log_probabilities)
        # Stop words are sought in text, since one may span tokens or end inside one.
        stopped = cut_at_stop(self._said, self._params.stopping_words)
        if finish_reason or stopped is not None:
            whole_characters = self._said.rstrip("\ufffd") if stopped is None else stopped
            self.text = self._stopping.encoder.without_control_tokens(whole_characters).strip()
            self.finish_reason = finish_reason if stopped is None else "stop"


@dataclass(eq=False)
class Generation:
    prompt: list[int]
    params: GenerationParams
    candidates: list[Candidate]
    seed: int
    ignore_eos: bool = False
    background: bool = False
    on_progress: Callable[[], object] = lambda: None
    """Called, from any thread, when the candidates have grown."""
    cached_tokens: int = 0


class Engine(Protocol):
    device: str
    description: str
    context_length: int

    async def generate(self, generation: Generation) -> None:
        """Returns when every candidate is finished. Cancelling it frees the request's place."""
