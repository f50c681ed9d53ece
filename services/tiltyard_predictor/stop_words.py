"""Decides where a reply ends: at an end-of-turn token, at the token limit, or before a stop word.

Stop words are sought in text, since one may span tokens or end inside one. They end only the answer, and never a
thought before it.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tiltyard.chat import FinishReason, cut_at_stop
from tiltyard.generation import GenerationParams
from tiltyard_conversations.reasoning import MARKERS, UNOPENED, answer_in
from tiltyard_modeling.tokenization import PromptEncoder, translate_panics

_PARTIAL_CHARACTER = "\ufffd"
"""What the bytes of an unfinished character are detokenized as."""
_MAX_HELD_BACK = 200
"""How many characters at the end of a streamed text are searched for the start of a stop word or control token."""


class FinishedReply(NamedTuple):
    text: str
    finish_reason: FinishReason
    is_only_thought: bool = False


class StopConditions:
    """One model's rules for ending a reply. A raw text is all that was generated, control tokens included."""

    def __init__(self, encoder: PromptEncoder, configs: Iterable[Any], turn_end: str | None = None) -> None:
        """`turn_end` is what the chat template writes after a reply. No configuration need name it."""
        self.encoder = encoder
        self.turn_end = turn_end
        self.eos_ids = _declared_eos_ids([encoder.tokenizer, *configs])
        if turn_end in encoder.control_ids:
            self.eos_ids.add(encoder.control_ids[turn_end])
        template = str(encoder.tokenizer.chat_template)
        self.knows_closer = any(closer in encoder.added_tokens or closer in template for closer in UNOPENED)
        """Whether the model is of a family that may reason with no opening tag."""
        self._marker_prefixes = _proper_prefixes([*encoder.control_ids, *MARKERS])

    def detokenize(self, tokens: list[int]) -> str:
        """Turns tokens into raw text. Control tokens are kept, since one may be a stop word."""
        tokenizer = self.encoder.tokenizer
        with translate_panics():
            if backend := getattr(tokenizer, "backend_tokenizer", None):
                return str(backend.decode(tokens, skip_special_tokens=False))
            return str(tokenizer.decode(tokens, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def check_tokens(self, tokens: list[int], params: GenerationParams, *, ignore_eos: bool) -> FinishReason | None:
        """Finds whether the newest token ends the reply, as an end-of-turn token or as the last that is allowed."""
        if not ignore_eos and tokens[-1] in self.eos_ids:
            return "stop"
        if len(tokens) >= params.max_output_tokens:
            return "length"
        return None

    def check_text(
        self,
        raw_text: str,
        params: GenerationParams,
        finish_reason: FinishReason | None,
        *,
        unopened_thoughts: bool = False,
    ) -> FinishedReply | None:
        """Finishes the reply if it holds a stop word, or has ended for `finish_reason`. None means that it goes on."""
        answer = answer_in(raw_text, unopened_thoughts=unopened_thoughts)
        if not answer:
            return FinishedReply("", finish_reason, is_only_thought=answer != raw_text) if finish_reason else None
        before_stop_word = cut_at_stop(answer, params.stopping_words)
        if before_stop_word is not None:
            return FinishedReply(self._clean(before_stop_word), "stop")
        if finish_reason:
            return FinishedReply(self._clean(answer.rstrip(_PARTIAL_CHARACTER)), finish_reason)
        return None

    def streamable_text(self, raw_text: str, params: GenerationParams, *, unopened_thoughts: bool = False) -> str:
        """Holds back an ending that may yet grow into a character, a stop word, a control token or a thought."""
        text = (answer_in(raw_text, unopened_thoughts=unopened_thoughts) or "").rstrip(_PARTIAL_CHARACTER)
        text = _without_ending(text, _proper_prefixes(params.stopping_words))
        text = _without_ending(text, self._marker_prefixes)
        return self._clean(text)

    def _clean(self, raw_text: str) -> str:
        return self.encoder.without_control_tokens(raw_text).strip()


def _declared_eos_ids(sources: Iterable[Any]) -> set[int]:
    """Collects the `eos_token_id` of each source, which may be an id, a list of ids, or absent."""
    eos_ids: set[int] = set()
    for source in sources:
        declared = getattr(source, "eos_token_id", None)
        if isinstance(declared, list):
            eos_ids.update(declared)
        elif declared is not None:
            eos_ids.add(declared)
    return eos_ids


def _proper_prefixes(words: Iterable[str]) -> set[str]:
    return {word[:length] for word in words for length in range(1, len(word))}


def _without_ending(text: str, endings: set[str]) -> str:
    """Removes the longest of `endings` that the text ends with, if there is one."""
    for start in range(max(len(text) - _MAX_HELD_BACK, 0), len(text)):
        if text[start:] in endings:
            return text[:start]
    return text
