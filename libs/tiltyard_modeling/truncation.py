"""Cuts a conversation until its prompt fits.

Old history is dropped in large strides, so that the prompt begins the same way for several turns, and hits the prefix
cache. The persona and the newest turn are cut only once no history is left.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from tiltyard.chat import Conversation, Message, Truncation
from tiltyard.errors import PermanentError
from tiltyard_modeling.tokenization import PromptEncoder

TEMPLATE_TOKENS_PER_MESSAGE = 4
"""About what a template adds to a message."""
MAX_COUNTED_CHARACTERS = 2**17
"""The tokens of a longer history's messages are estimated from their bytes. They only decide where the cuts are."""
BYTES_PER_TOKEN = 3

Fits = Callable[[Conversation], bool]


class Cut(NamedTuple):
    """A place where the history may begin: at a message's index, and after so many of its characters."""

    message: int
    characters: int


def without_unreadable_text(conversation: Conversation, max_characters: int) -> Conversation:
    """Shortens each text to just more than can fit, from the side that truncation would take anyway."""
    length = max_characters + 1
    texts = {name: value[:length] for name, value in conversation if isinstance(value, str)}
    history = [m.with_text(m.message[-length:]) if len(m.message) > length else m for m in conversation.chat_history]
    return conversation.model_copy(update={**texts, "chat_history": history})


def _message_sizes(encoder: PromptEncoder, history: list[Message]) -> list[int]:
    """Finds about how many tokens each message takes in a prompt."""
    texts = [message.message for message in history]
    if sum(map(len, texts)) > MAX_COUNTED_CHARACTERS:
        counts = [len(text.encode()) // BYTES_PER_TOKEN for text in texts]
    else:
        counts = [len(encoder.encode(text, add_bos=False)) for text in texts]
    return [count + TEMPLATE_TOKENS_PER_MESSAGE for count in counts]


def possible_cuts(
    encoder: PromptEncoder, history: list[Message], stride: int, *, reach: int, by_message: bool
) -> list[Cut]:
    """Lists where the history may begin. The cuts are a stride apart from its start, so a new turn moves none of them.

    No cut is more than `reach` tokens before the newest turn. The last leaves only that turn and what follows it.
    """
    newest = max((index for index, message in enumerate(history) if not message.system), default=0)
    older = history[:newest]
    sizes = _message_sizes(encoder, history)[:newest]
    cuts = []
    earliest = sum(sizes) - reach
    start = 0
    for index, (message, size) in enumerate(zip(older, sizes, strict=True)):
        next_multiple = (max(start, earliest) // stride + 1) * stride
        for position in range(next_multiple, start + size + 1, stride):
            characters = len(message.message) * (position - start) // size
            if by_message or characters == len(message.message):
                cuts.append(Cut(index + 1, 0))
            else:
                cuts.append(Cut(index, characters))
        start += size
    distinct_cuts = list(dict.fromkeys(cuts))
    return [*distinct_cuts, Cut(newest, 0)]


def after(cut: Cut, conversation: Conversation) -> Conversation:
    history = conversation.chat_history[cut.message :]
    oldest = [message.with_text(message.message[cut.characters :]) for message in history[:1]]
    return conversation.model_copy(update={"chat_history": oldest + history[1:]})


def drop_history(conversation: Conversation, cuts: list[Cut], fits: Fits) -> Conversation | None:
    """Drops the history before the earliest cut that makes the conversation fit, if one does."""
    earliest = bisect_left(cuts, True, key=lambda cut: fits(after(cut, conversation)))
    return after(cuts[earliest], conversation) if earliest < len(cuts) else None


def clip_texts(conversation: Conversation, fits: Fits) -> Conversation:
    """When even one message is too long, keeps equal shares: the start of persona and scene, and the message's end."""
    texts = [conversation.memory, conversation.prompt, *(message.message for message in conversation.chat_history)]
    longest = max(map(len, texts))

    def clipped_by(characters: int) -> Conversation:
        length = longest - characters
        history = [message.with_text(message.message[-length:]) for message in conversation.chat_history]
        memory = conversation.memory[:length]
        prompt = conversation.prompt[:length]
        return conversation.model_copy(update={"memory": memory, "prompt": prompt, "chat_history": history})

    characters = bisect_left(range(longest), True, key=lambda count: fits(clipped_by(count)))
    if characters == longest:
        raise PermanentError(
            "The templates and the names alone are longer than max_input_tokens. Raise it, or shorten them."
        )
    return clipped_by(characters)


def measure_truncation(whole: Conversation, kept: Conversation, limit: int) -> Truncation:
    dropped = len(whole.chat_history) - len(kept.chat_history)
    pairs = zip(whole.chat_history[dropped:], kept.chat_history, strict=True)
    return Truncation(
        limit=limit,
        messages=dropped,
        message_characters=sum(len(before.message) - len(now.message) for before, now in pairs),
        persona_characters=len(whole.persona) - len(kept.persona),
    )
