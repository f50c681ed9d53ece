"""Builds a prompt within a token limit. The persona, the newest message and the reply header always survive.

Old history is dropped in large strides, so that the prompt begins the same way for several turns, and hits the prefix
cache.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.chat import Conversation, Message
from tiltyard.errors import PermanentError
from tiltyard.generation import Formatter, GenerationParams
from tiltyard_modeling import chat_templates
from tiltyard_modeling.tokenization import PromptEncoder

STRIDES = 4
"""The room for history is this many strides long."""
TEMPLATE_TOKENS_PER_MESSAGE = 4
"""About what a template adds to a message."""


class _Cut(NamedTuple):
    """A place where the history may begin: at a message's index, and after so many of its characters."""

    message: int
    characters: int


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


def prompt_limit(params: GenerationParams, positions: int) -> int:
    room = positions - params.max_output_tokens
    if room < 1:
        raise PermanentError(f"The model has {positions} positions in all: lower max_output_tokens.")
    return min(params.max_input_tokens, room)


def build_prompt(encoder: PromptEncoder, conversation: Conversation, formatter: Formatter | None, limit: int) -> Prompt:
    def fits(truncated: Conversation) -> bool:
        return len(_render(encoder, truncated, formatter).ids) <= limit

    whole = _render(encoder, conversation, formatter)
    if len(whole.ids) <= limit:
        return whole
    without_history = _render(encoder, conversation.model_copy(update={"chat_history": []}), formatter)
    stride = max((limit - len(without_history.ids)) // STRIDES, 1)
    sizes = [
        len(encoder.encode(message.message, add_bos=False)) + TEMPLATE_TOKENS_PER_MESSAGE
        for message in conversation.chat_history
    ]
    by_message = formatter is None or formatter.truncate_by_message
    cuts = _possible_cuts(conversation, sizes, stride, by_message=by_message)
    return _render(encoder, _truncate(conversation, cuts, fits), formatter)


def _render(encoder: PromptEncoder, conversation: Conversation, formatter: Formatter | None) -> Prompt:
    escaped = encoder.escape(conversation)
    uses_chat_template = formatter is None and bool(encoder.tokenizer.chat_template)
    if uses_chat_template:
        text = chat_templates.with_chat_template(escaped, encoder.tokenizer)
    elif formatter:
        text = chat_templates.with_formatter(escaped, formatter)
    else:
        text = chat_templates.as_plain_lines(escaped)
    return Prompt(encoder.unescape(text), encoder.encode(text, add_bos=not uses_chat_template))


def _possible_cuts(conversation: Conversation, sizes: list[int], stride: int, *, by_message: bool) -> list[_Cut]:
    """Lists where the history may begin. The cuts are a stride apart from its start, so a new turn moves none of them.

    `sizes` has each message's tokens. The last cut leaves only the newest message.
    """
    cuts = []
    start = 0
    for index, (message, size) in enumerate(zip(conversation.chat_history[:-1], sizes, strict=False)):
        next_multiple = (start // stride + 1) * stride
        for position in range(next_multiple, start + size + 1, stride):
            characters = len(message.message) * (position - start) // size
            if by_message or characters == len(message.message):
                cuts.append(_Cut(index + 1, 0))
            else:
                cuts.append(_Cut(index, characters))
        start += size
    distinct_cuts = list(dict.fromkeys(cuts))
    return [*distinct_cuts, _Cut(max(len(sizes) - 1, 0), 0)]


def _truncate(conversation: Conversation, cuts: list[_Cut], fits: Callable[[Conversation], bool]) -> Conversation:
    """Drops the history before the earliest cut that makes the conversation fit."""

    def after(cut: _Cut) -> Conversation:
        history = conversation.chat_history[cut.message :]
        oldest = [Message(sender=m.sender, message=m.message[cut.characters :]) for m in history[:1]]
        return conversation.model_copy(update={"chat_history": oldest + history[1:]})

    earliest = _first_true(len(cuts), lambda index: fits(after(cuts[index])))
    if earliest < len(cuts):
        return after(cuts[earliest])
    return _clip_texts(after(cuts[-1]), fits)


def _clip_texts(conversation: Conversation, fits: Callable[[Conversation], bool]) -> Conversation:
    """When even one message is too long, keeps equal shares: the start of persona and scene, and the message's end."""
    texts = [conversation.memory, conversation.prompt, *(message.message for message in conversation.chat_history)]
    longest = max(map(len, texts))

    def clipped_by(characters: int) -> Conversation:
        length = longest - characters
        history = [Message(sender=m.sender, message=m.message[-length:]) for m in conversation.chat_history]
        memory = conversation.memory[:length]
        prompt = conversation.prompt[:length]
        return conversation.model_copy(update={"memory": memory, "prompt": prompt, "chat_history": history})

    characters = _first_true(longest, lambda count: fits(clipped_by(count)))
    if characters == longest:
        raise PermanentError(
            "The templates and the names alone are longer than max_input_tokens. Raise it, or shorten them."
        )
    return clipped_by(characters)


def _first_true(end: int, predicate: Callable[[int], bool]) -> int:
    """Bisects for a number below `end` that passes while the one before it does not. Failing that, it gives `end`."""
    return bisect_left(range(end), True, key=predicate)
