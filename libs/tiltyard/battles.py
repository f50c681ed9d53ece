"""A blind battle between two models, and the vote on it."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from tiltyard.chat import Conversation
from tiltyard.openai_names import OPTIONS
from tiltyard.ratings import Signal, VoteKind
from tiltyard.submissions import Name, SubmissionId
from tiltyard.validation import Input, ignore_case, sparse

Winner = Literal["a", "b", "tie"]
BattleResult = Literal["won", "lost"]

MAX_CONVERSATIONS = 20_000


class BattleRequest(Conversation):
    """A conversation, in Tiltyard's fields or as OpenAI's `messages`. Each side keeps its own parameters."""

    @model_validator(mode="after")
    def _require_something_to_answer(self) -> Self:
        if not (self.chat_history or self.persona):
            raise ValueError("the conversation is empty: send chat_history or messages")
        return self

    @classmethod
    def _known_names(cls) -> list[str]:
        return [*cls.model_fields, "messages"]

    @model_validator(mode="before")
    @classmethod
    def _take_messages(cls, value: Any) -> Any:
        if isinstance(value, dict):
            value = {name: part for name, part in value.items() if name not in OPTIONS}
        return Conversation.fields_from_openai(value)


class Sides(BaseModel, frozen=True):
    a: str
    b: str


class Battle(BaseModel, frozen=True):
    battle_id: str
    replies: Sides


class Vote(Input):
    model_config = Input.model_config | {"coerce_numbers_to_str": True}  # Apps' user ids are often numbers.

    winner: Winner
    voter: Name | None = Field(default=None, description="Any stable name. One voter's weight on a pair is capped")

    _ignore_case = field_validator("winner", mode="before")(ignore_case)


class Feedback(Input):
    model_config = Vote.model_config

    id: str = Field(max_length=200, description="The completion's")
    signal: Signal
    voter: Name | None = Field(default=None, description="If the chat's request named none")

    _ignore_case = field_validator("signal", mode="before")(ignore_case)


class FeedbackReceipt(BaseModel, frozen=True):
    counted: bool = Field(description="Whether it cast a vote. Only the first signal on a lazy battle does")


class VotedBattle(BaseModel, frozen=True):
    battle_id: str
    time: datetime
    kind: VoteKind
    messages: list[dict[str, str]] = Field(description="Empty, like the replies, once it is past its retention")
    replies: Sides = Field(description="In a lazy battle `a` was shown, and `b` is empty unless it was regenerated")
    sides: Sides
    winner: Winner
    signal: Signal | None
    voter: str | None


class BattlePage(BaseModel, frozen=True):
    battles: list[VotedBattle]
    next: str | None = Field(description="The `before` of the next page")


class JudgedBattleRequest(Input):
    """The referee's request for a battle between two given submissions."""

    conversation: Conversation
    submissions: tuple[SubmissionId, SubmissionId]
    gate_only: bool = Field(default=False, description="Its vote counts in no rating")
    judge: Name | None = Field(default=None, description="Each judge has gate battles of its own")


class JudgedBattle(Battle, frozen=True):
    verdict: str | None = Field(default=None, description="If it has been judged before: the winner's id, or `tie`")
    judge: str | None = Field(default=None, description="Whose verdict that is, unless the text is past its retention")


class Evaluation(Input):
    conversations: list[BattleRequest] | None = Field(
        default=None, min_length=1, fail_fast=True, description="By default the built-in ones"
    )
    against: SubmissionId | None = Field(default=None, description="One rival, or `champion`; by default several")

    @field_validator("conversations", mode="before")
    @classmethod
    def _count_before_validating(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) > MAX_CONVERSATIONS:
            raise ValueError(f"should be at most {MAX_CONVERSATIONS:,}, not {len(value):,}. Send a sample of them")
        return value


class Preference(BaseModel, frozen=True):
    """A vote as training data, in TRL's conversational format: each part is a list of `role` and `content`."""

    prompt: list[dict[str, str]]
    chosen: list[dict[str, str]]
    rejected: list[dict[str, str]]
    chosen_model: str | None = sparse(default=None, description="This and the rest come only with `details`")
    rejected_model: str | None = sparse(default=None)
    battle_id: str | None = sparse(default=None)
    time: datetime | None = sparse(default=None)


class PreferencePage(BaseModel, frozen=True):
    preferences: list[Preference]
    next: str | None = Field(description="The `after` of the next page")
    kept_since: datetime | None = Field(default=None, description="For the trainer: older text is past its retention")
