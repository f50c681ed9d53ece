"""Renders a conversation by the model's own chat template."""

from collections.abc import Iterator
from typing import Any

from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError
from tiltyard_modeling.errors import TemplateRefused
from tiltyard_modeling.template_sandbox import render_template


def with_chat_template(conversation: Conversation, tokenizer: Any, *, reply_header: bool = True) -> str:
    """Renders with the model's own template, in the first arrangement of the turns that it accepts."""
    problem = "it leaves the persona out"
    for turns in _turn_arrangements(conversation):
        try:
            text = render_template(tokenizer, turns, reply_header=reply_header)
        except TemplateRefused as error:
            problem = str(error)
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
