"""A conversation, and a model's reply to it.

Each list stops at its first invalid item, since an error takes hundreds of times the memory of the `{}` that caused it.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from tiltyard.generation import GenerationParams
from tiltyard.validation import Input

FinishReason = Literal["stop", "length"]


class Message(BaseModel, frozen=True):
    """The sender `user` is the person, and any other is the bot."""

    sender: str
    message: str

    @property
    def from_user(self) -> bool:
        return self.sender.strip().lower() == "user"


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _OpenAiMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[_TextPart], Field(fail_fast=True)]

    @field_validator("role", mode="before")
    @classmethod
    def _ignore_case(cls, role: object) -> object:
        return role.strip().lower() if isinstance(role, str) else role

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)


class _OpenAiChat(BaseModel):
    messages: list[_OpenAiMessage] = Field(min_length=1, fail_fast=True)


class Conversation(Input):
    memory: str = Field(default="", description="The bot's persona")
    prompt: str = Field(default="", description="The scene")
    chat_history: Annotated[list[Message], Field(fail_fast=True)] = []
    bot_name: str = "Bot"
    user_name: str = "User"

    @staticmethod
    def fields_from_openai(fields: Any) -> Any:
        """Turn OpenAI's `messages`, if `fields` has them, into `memory` and `chat_history`."""
        if not isinstance(fields, dict) or "messages" not in fields:
            return fields
        if "chat_history" in fields or "memory" in fields:
            raise ValueError("send either messages, or memory and chat_history")
        messages = _OpenAiChat(messages=fields["messages"]).messages
        memory = "\n\n".join(message.text for message in messages if message.role in ("system", "developer"))
        history = [
            Message(sender=message.role, message=message.text)
            for message in messages
            if message.role in ("user", "assistant")
        ]
        other_fields = {name: value for name, value in fields.items() if name != "messages"}
        return other_fields | {"memory": memory, "chat_history": history}

    @property
    def persona(self) -> str:
        return "\n\n".join(part for part in (self.memory, self.prompt) if part)

    def turns(self) -> list[dict[str, str]]:
        """The history as `role` and `content` pairs, with neighbours of one role merged."""
        turns = []
        for from_user, neighbours in groupby(self.chat_history, key=lambda message: message.from_user):
            content = "\n".join(message.message for message in neighbours)
            turns.append({"role": "user" if from_user else "assistant", "content": content})
        return turns


class ChatRequest(Conversation):
    """A conversation, in Tiltyard's fields or as OpenAI's `messages`, and how to answer it this once."""

    generation_params: dict[str, Any] = Field(default={}, description="Any of them, in place of the submission's")
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64, description="The same seed repeats a reply")

    @model_validator(mode="before")
    @classmethod
    def _take_messages(cls, value: Any) -> Any:
        return Conversation.fields_from_openai(value)

    @field_validator("generation_params")
    @classmethod
    def _validate_generation_params(cls, given: dict[str, Any]) -> dict[str, Any]:
        return GenerationParams.model_validate(given).model_dump(exclude_unset=True)

    @property
    def conversation(self) -> Conversation:
        return Conversation(**{name: getattr(self, name) for name in Conversation.model_fields})


class Usage(BaseModel, frozen=True):
    prompt_tokens: int
    completion_tokens: int = Field(description="Of all `best_of` candidates together")


class Reply(BaseModel, frozen=True):
    model_input: str
    model_output: str
    submission_id: str | None = Field(default=None, description="Who answered: the champion, or a blend's member")
    finish_reason: FinishReason | None = None
    usage: Usage | None = None


def cut_at_stop(text: str, words: Sequence[str]) -> str | None:
    """The text before the first stop word, or None if it has none."""
    starts = [text.find(word) for word in words]
    found = [start for start in starts if start >= 0]
    return text[: min(found)] if found else None
