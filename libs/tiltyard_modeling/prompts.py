"""Builds a prompt within a token limit. The persona, the newest message and the reply header always survive."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from tiltyard.chat import Conversation, Message
from tiltyard.errors import PermanentError
from tiltyard.generation import Formatter
from tiltyard_modeling import rendering
from tiltyard_modeling.encoding import Encoder


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


def build_prompt(encoder: Encoder, conversation: Conversation, formatter: Formatter | None, limit: int) -> Prompt:
    def render(shorter: Conversation) -> Prompt:
        shielded = encoder.shield(shorter)
        templated = formatter is None and bool(encoder.tokenizer.chat_template)
        if templated:
            text = rendering.with_chat_template(shielded, encoder.tokenizer)
        else:
            text = rendering.with_formatter(shielded, formatter) if formatter else rendering.as_plain_lines(shielded)
        return Prompt(encoder.unshield(text), encoder.encode(text, add_bos=not templated))

    if len((whole := render(conversation)).ids) <= limit:
        return whole
    by_message = formatter is None or formatter.truncate_by_message
    return render(shorten(conversation, lambda shorter: len(render(shorter).ids) <= limit, by_message=by_message))


def shorten(conversation: Conversation, fits: Callable[[Conversation], bool], *, by_message: bool) -> Conversation:
    """As much of a conversation that is too long as `fits`."""
    history = conversation.chat_history

    def having(messages: list[Message]) -> Conversation:
        return conversation.model_copy(update={"chat_history": messages})

    dropped = _least(len(history), lambda count: fits(having(history[count:])))
    if dropped == len(history):
        return _clipped(having(history[-1:]), fits)
    if by_message or not dropped:
        return having(history[dropped:])
    oldest = history[dropped - 1]

    def cut(characters: int) -> Conversation:
        rest = oldest.message[characters:]
        return having([Message(sender=oldest.sender, message=rest)] * bool(rest) + history[dropped:])

    return cut(_least(len(oldest.message), lambda characters: fits(cut(characters))))


def _clipped(conversation: Conversation, fits: Callable[[Conversation], bool]) -> Conversation:
    """Even one message is too long: keep the start of persona and scene and the end of the message, in equal shares."""
    texts = [conversation.memory, conversation.prompt, *(message.message for message in conversation.chat_history)]
    longest = max(map(len, texts))

    def cut(characters: int) -> Conversation:
        keep = longest - characters
        history = [Message(sender=m.sender, message=m.message[-keep:]) for m in conversation.chat_history]
        kept = {"memory": conversation.memory[:keep], "prompt": conversation.prompt[:keep], "chat_history": history}
        return conversation.model_copy(update=kept)

    if (characters := _least(longest, lambda count: fits(cut(count)))) == longest:
        raise PermanentError(
            "The templates and the names alone are longer than max_input_tokens. Raise it, or shorten them."
        )
    return cut(characters)


def _least(end: int, enough: Callable[[int], bool]) -> int:
    """A number below `end` that is enough while the one before it is not, or else `end`."""
    return bisect_left(range(end), True, key=enough)
