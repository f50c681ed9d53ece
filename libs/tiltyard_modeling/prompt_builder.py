"""Builds a prompt within a token limit. The persona, the newest message and the reply header always survive.

Old history is dropped in large strides, so that the prompt begins the same way for several turns, and hits the prefix
cache.

A submission's system prompt is never cut. If it leaves no room for a chat, the prompt is refused.

The work is bounded by the limit, and not by the conversation: text that is far too long to fit is never tokenized.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.chat import Conversation, Message
from tiltyard.errors import PermanentError
from tiltyard.generation import Formatter, GenerationParams
from tiltyard.system_prompts import with_system_prompt
from tiltyard_modeling import chat_templates, formatters
from tiltyard_modeling.errors import TemplateFailed
from tiltyard_modeling.system_prompt_room import system_prompt_too_long
from tiltyard_modeling.tokenization import MAX_CHARACTERS_PER_TOKEN, PromptEncoder

STRIDES = 4
"""The room for history is this many strides long."""
TEMPLATE_TOKENS_PER_MESSAGE = 4
"""About what a template adds to a message."""
MIN_TOKENS_PER_TURN = 2
"""A chat template needs at least this many, to say who speaks and where they end."""
MAX_COUNTED_CHARACTERS = 2**17
"""The tokens of a longer history's messages are estimated from their bytes. They only decide where the cuts are."""
BYTES_PER_TOKEN = 3
MIN_TOKENS_BESIDE_SYSTEM_PROMPT = 16
"""With less room than this, a chat would be cut to a few letters."""


class _Cut(NamedTuple):
    """A place where the history may begin: at a message's index, and after so many of its characters."""

    message: int
    characters: int


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


def prompt_limit(params: GenerationParams, positions: int, *, share_context: bool = False) -> int:
    """With `share_context`, the prompt may have half of the positions however long the reply may be."""
    room = positions - params.max_output_tokens
    if share_context:
        room = max(room, positions // 2)
    if room < 1:
        raise PermanentError(f"The model has {positions} positions in all: lower max_output_tokens.")
    return min(params.max_input_tokens, room)


def build_prompt(
    encoder: PromptEncoder,
    conversation: Conversation,
    formatter: Formatter | None,
    limit: int,
    system_prompt: str | None = None,
) -> Prompt:
    def render(truncated: Conversation) -> Prompt | None:
        # It is added after every cut, so none reaches it.
        return _render_if_it_fits(encoder, with_system_prompt(truncated, system_prompt), formatter, limit)

    conversation = _without_unreadable_text(conversation, limit * MAX_CHARACTERS_PER_TOKEN)
    if whole := render(conversation):
        return whole
    if system_prompt:
        alone = render(Conversation(chat_history=[Message(sender="user", message="")]))
        if alone is None or limit - len(alone.ids) < MIN_TOKENS_BESIDE_SYSTEM_PROMPT:
            raise system_prompt_too_long(limit)
    without_history = render(conversation.model_copy(update={"chat_history": []}))
    room = limit - len(without_history.ids) if without_history else 0
    stride = max(room // STRIDES, 1)
    sizes = _message_sizes(encoder, conversation.chat_history)
    by_message = formatter is None or formatter.truncate_by_message
    cuts = _possible_cuts(conversation, sizes, stride, reach=limit * MAX_CHARACTERS_PER_TOKEN, by_message=by_message)
    prompt = render(_truncate(conversation, cuts, fits=lambda truncated: render(truncated) is not None))
    if prompt is None:  # It fitted a moment ago, but a template may read the clock or draw lots.
        raise TemplateFailed.because("gave two lengths for one conversation")
    return prompt


def _without_unreadable_text(conversation: Conversation, max_characters: int) -> Conversation:
    """Shortens each text to just more than can fit, from the side that truncation would take anyway."""
    length = max_characters + 1
    texts = {name: value[:length] for name, value in conversation if isinstance(value, str)}
    history = [
        Message(sender=m.sender, message=m.message[-length:]) if len(m.message) > length else m
        for m in conversation.chat_history
    ]
    return conversation.model_copy(update={**texts, "chat_history": history})


def _render_if_it_fits(
    encoder: PromptEncoder, conversation: Conversation, formatter: Formatter | None, limit: int
) -> Prompt | None:
    max_characters = min(limit * MAX_CHARACTERS_PER_TOKEN, formatters.MAX_PROMPT_CHARACTERS)
    uses_chat_template = formatter is None and bool(encoder.tokenizer.chat_template)
    if uses_chat_template:
        turns = conversation.turns()
        characters = len(conversation.persona) + sum(len(turn["content"]) for turn in turns)
        if characters > max_characters or (len(turns) - 1) * MIN_TOKENS_PER_TURN > limit:
            return None
        escaped_text = chat_templates.with_chat_template(encoder.escape(conversation), encoder.tokenizer)
    else:
        formatter = formatter or formatters.plain_formatter(conversation)
        if formatters.formatted_length(conversation, formatter) > max_characters:
            return None
        escaped_text = formatters.with_formatter(encoder.escape(conversation), formatter)
    text = encoder.unescape(escaped_text)
    if len(text) > max_characters:
        return None
    ids = encoder.encode(escaped_text, add_bos=not uses_chat_template)
    return Prompt(text, ids) if len(ids) <= limit else None


def _message_sizes(encoder: PromptEncoder, history: list[Message]) -> list[int]:
    """Finds about how many tokens each message takes in a prompt."""
    texts = [message.message for message in history]
    if sum(map(len, texts)) > MAX_COUNTED_CHARACTERS:
        counts = [len(text.encode()) // BYTES_PER_TOKEN for text in texts]
    else:
        counts = [len(encoder.encode(text, add_bos=False)) for text in texts]
    return [count + TEMPLATE_TOKENS_PER_MESSAGE for count in counts]


def _possible_cuts(
    conversation: Conversation, sizes: list[int], stride: int, *, reach: int, by_message: bool
) -> list[_Cut]:
    """Lists where the history may begin. The cuts are a stride apart from its start, so a new turn moves none of them.

    `sizes` has each message's tokens. No cut is more than `reach` tokens before the newest message, and the last
    cut leaves only that message.
    """
    cuts = []
    earliest = sum(sizes[:-1]) - reach
    start = 0
    for index, (message, size) in enumerate(zip(conversation.chat_history[:-1], sizes, strict=False)):
        next_multiple = (max(start, earliest) // stride + 1) * stride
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
