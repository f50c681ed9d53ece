"""Renders a conversation as the text that a model reads: by a formatter, or by the model's own chat template."""

from collections.abc import Iterator
from typing import Any

import jinja2

from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError, one_line
from tiltyard.generation import Formatter


def with_formatter(conversation: Conversation, formatter: Formatter) -> str:
    """Values are put in once and never scanned again, so braces in a person's text stay text."""
    values = {name: value for name, value in conversation if isinstance(value, str)}
    history = []
    for message in conversation.chat_history:
        template = formatter.user_template if message.from_user else formatter.bot_template
        history.append(template.format(**values, message=message.message))
    head = formatter.memory_template + formatter.prompt_template
    return head.format(**values) + "".join(history) + formatter.response_template.format(**values)


def as_plain_lines(conversation: Conversation) -> str:
    """Renders for a model with neither a formatter nor a chat template. An absent persona leaves no empty heading."""
    blanked = {}
    if not conversation.memory:
        blanked["memory_template"] = ""
    if not conversation.prompt:
        blanked["prompt_template"] = ""
    return with_formatter(conversation, Formatter().model_copy(update=blanked))


def with_chat_template(conversation: Conversation, tokenizer: Any, *, reply_header: bool = True) -> str:
    """Renders with the model's own template, in the first arrangement of the turns that it accepts."""
    problem = "it leaves the persona out"
    for turns in _turn_arrangements(conversation):
        try:
            text: str = tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=reply_header, enable_thinking=False
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            problem = one_line(error)
        else:
            has_system_turn = any(turn["role"] == "system" for turn in turns)
            if not has_system_turn or _contains_persona(text, conversation.persona):
                return text
    raise PermanentError(f"The model's chat template does not take this conversation ({problem}). Submit a formatter.")


def _contains_persona(text: str, persona: str) -> bool:
    """Some templates drop a system turn in silence. Others only change its white space."""
    return "".join(persona.split()) in "".join(text.split())


def _turn_arrangements(conversation: Conversation) -> Iterator[list[dict[str, str]]]:
    """Yields the turns as they are, then led by a user's turn, and last with the persona inside that turn."""
    persona = conversation.persona
    turns = conversation.turns()
    system = [{"role": "system", "content": persona}] if persona else []
    if turns:
        yield system + turns
    if not turns or turns[0]["role"] != "user":
        turns = [{"role": "user", "content": ""}, *turns]
        yield system + turns
    if persona:
        yield [{"role": "user", "content": f"{persona}\n\n{turns[0]['content']}".rstrip()}, *turns[1:]]
