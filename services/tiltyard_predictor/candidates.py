"""The candidate replies to one prompt, which either engine fills in. There are no tensors here."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tiltyard.chat import FinishReason
from tiltyard.generation import GenerationParams
from tiltyard_clients.predictor import MAX_KV_TOKENS
from tiltyard_conversations.reasoning import ThoughtSign, may_be_unopened_thought, thought_sign_in
from tiltyard_predictor.stop_words import StopConditions


class Candidate:
    """One of the `best_of` replies, as it grows. Its `text` is set when it gets a `finish_reason`."""

    def __init__(
        self,
        stop_conditions: StopConditions,
        params: GenerationParams,
        *,
        ignore_eos: bool = False,
        thought: str = "",
        unopened_thoughts: bool = False,
        deadline: float = math.inf,
    ) -> None:
        """`thought` is the one that the prompt ends with. The first token after the `deadline` is the last."""
        self.stop_conditions = stop_conditions
        self.unopened_thoughts = unopened_thoughts
        self._params = params
        self._ignore_eos = ignore_eos
        self._thought = thought
        self._deadline = deadline
        self.clear()

    def clear(self) -> None:
        self.tokens: list[int] = []
        """Empty with a remote engine, which sends text."""
        self.length = 0
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self.is_only_thought = False
        self.is_out_of_time = False
        self.is_dropped = False
        self._raw_text = self._thought
        self._log_probability = 0.0
        self._is_withheld = self.unopened_thoughts

    @property
    def mean_log_probability(self) -> float:
        return self._log_probability / max(self.length, 1)

    @property
    def streamable_text(self) -> str:
        """What the reply will begin with, however it goes on."""
        if self.finish_reason:
            return self.text
        if self._is_withheld:
            return ""
        return self.stop_conditions.streamable_text(
            self._raw_text, self._params, unopened_thoughts=self.unopened_thoughts
        )

    @property
    def thought_sign(self) -> ThoughtSign | None:
        was_cut = self.finish_reason == "length" or bool(self._params.stopping_words)
        return thought_sign_in(self._raw_text, was_cut=was_cut and self.stop_conditions.knows_closer)

    def drop(self) -> None:
        """Gives it up unfinished, so that the others have room to grow."""
        self.is_dropped = True
        self.finish_reason = "length"

    def add_token(self, token: int, log_probability: float) -> None:
        self.tokens.append(token)
        finish_reason = self.stop_conditions.check_tokens(self.tokens, self._params, ignore_eos=self._ignore_eos)
        without_eos = self.tokens[:-1] if finish_reason == "stop" else self.tokens
        self._raw_text = self._thought + self.stop_conditions.detokenize(without_eos)
        self.add_text("", [log_probability], finish_reason)

    def add_text(self, text: str, log_probabilities: list[float], finish_reason: FinishReason | None) -> None:
        if finish_reason is None and time.monotonic() > self._deadline:
            finish_reason = "length"
            self.is_out_of_time = True
        self._raw_text += text
        self.length += len(log_probabilities)
        self._log_probability += sum(log_probabilities)
        self._is_withheld = self.unopened_thoughts and may_be_unopened_thought(self._raw_text)
        if self._is_withheld and finish_reason != "stop":  # A turn that ends with no closing tag had no thought.
            self.finish_reason = finish_reason
            self.is_only_thought = finish_reason is not None
        elif reply := self.stop_conditions.check_text(
            self._raw_text, self._params, finish_reason, unopened_thoughts=self.unopened_thoughts
        ):
            self.text = reply.text
            self.is_only_thought = reply.is_only_thought
            self.finish_reason = reply.finish_reason


@dataclass(eq=False)
class Generation:
    """What an engine is asked for: one prompt, and the candidates to fill in."""

    prompt: list[int]
    params: GenerationParams
    candidates: list[Candidate]
    seed: int
    ignore_eos: bool = False
    background: bool = False
    on_progress: Callable[[], object] = lambda: None
    """Called, from any thread, when the candidates have grown or more of the prompt has been read."""
    max_kv_tokens: int = MAX_KV_TOKENS
    """For the prompt and all the candidates, on the torch engine. A completions server sees to its own memory."""
    cached_tokens: int = 0
    submission_id: str = ""
    cache_scope: str = ""
    adapter: Any = None
    """What the engine's own `open_adapter` gave."""

    @property
    def stop_conditions(self) -> StopConditions:
        """An adapter may end its turns otherwise than its base does."""
        return self.candidates[0].stop_conditions
