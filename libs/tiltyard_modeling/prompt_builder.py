"""Builds a prompt within a token limit. The persona, the newest message and the reply header always survive.

Old history is dropped in chunks. The prompt then begins the same way for several turns, and its keys can be reused.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from tiltyard.chat import Conversation, Message
from tiltyard.errors import PermanentError
from tiltyard.generation import Formatter, GenerationParams
from tiltyard_modeling import chat_templates
from tiltyard_modeling.tokenization import PromptEncoder

CHUNKS = 4
"""A chunk is this part of the room for history."""
MESSAGE_TOKENS = 4
"""About what a template adds to a message."""

Cut = tuple[int, int]
"""A message's number, and how many of its characters are dropped too."""


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]


def prompt_limit(params: GenerationParams, positions: int) -> int:
    if (room := positions - params.max_output_tokens) < 1:
        raise PermanentError(f"The model has {positions} positions in all: lower max_output_tokens.")
    return min(params.max_input_tokens, room)


def build_prompt(encoder: PromptEncoder, conversation: Conversation, formatter: Formatter | None, limit: int) -> Prompt:
    def render(shorter: Conversation) -> Prompt:
        shielded = encoder.shield(shorter)
        templated = formatter is None and bool(encoder.tokenizer.chat_template)
        if templated:
            text = chat_templates.with_chat_template(shielded, encoder.tokenizer)
        else:
            text = (
                chat_templates.with_formatter(shielded, formatter)
                if formatter
                else chat_templates.as_plain_lines(shielded)
            )
        return Prompt(encoder.unshield(text), encoder.encode(text, add_bos=not templated))

    if len((whole := render(conversation)).ids) <= limit:
        return whole
    by_message = formatter is None or formatter.truncate_by_message
    room = limit - len(render(conversation.model_copy(update={"chat_history": []})).ids)
    sizes = [len(encoder.encode(m.message, add_bos=False)) + MESSAGE_TOKENS for m in conversation.chat_history]
    cuts = _cuts(conversation, sizes, max(room // CHUNKS, 1), by_message=by_message)
    return render(_shortened(conversation, cuts, lambda shorter: len(render(shorter).ids) <= limit))


def _cuts(conversation: Conversation, sizes: list[int], chunk: int, *, by_message: bool) -> list[Cut]:
    """Where the history may begin. The places are a chunk apart from its start, so a new turn moves none of them."""
    cuts: dict[Cut, None] = {}
    before = 0
    for number, (message, size) in enumerate(zip(conversation.chat_history[:-1], sizes, strict=False)):
        for place in range(before // chunk * chunk + chunk, before + size + 1, chunk):
            characters = len(message.message) * (place - before) // size
            cuts[(number + 1, 0) if by_message or characters == len(message.message) else (number, characters)] = None
        before += size
    return [*cuts, (max(len(sizes) - 1, 0), 0)]


def _shortened(conversation: Conversation, cuts: list[Cut], fits: Callable[[Conversation], bool]) -> Conversation:
    def after(cut: Cut) -> Conversation:
        history = conversation.chat_history[cut[0] :]
        oldest = [Message(sender=m.sender, message=m.message[cut[1] :]) for m in history[:1]]
        return conversation.model_copy(update={"chat_history": oldest + history[1:]})

    first = _least(len(cuts), lambda number: fits(after(cuts[number])))
    return after(cuts[first]) if first < len(cuts) else _clipped(after(cuts[-1]), fits)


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
