"""One chat on its way to a model: the conversation, and how the caller wants it answered."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tiltyard.chat import Conversation
from tiltyard.events import Role
from tiltyard.generation import NO_LIMIT, GenerationParams
from tiltyard.presets import SHORT_REPLY
from tiltyard.validation import validate


@dataclass(frozen=True)
class ChatTask:
    conversation: Conversation
    overrides: dict[str, Any] = field(default_factory=dict)
    """Generation parameters that take the place of the submission's."""
    seed: int | None = None
    ignore_eos: bool = False
    is_evidence: bool = True
    """Without it, as in a load test, the chat is no battle and no vote, and is not sampled for the safety score."""
    as_sent: dict[str, Any] = field(default_factory=dict)
    """The JSON fields that say how to answer, before any is capped or ignored. A repeat of a request has the same."""
    ceiling: int = NO_LIMIT
    """The most tokens that one of our own models writes, whatever is asked for."""
    is_from_chaiverse: bool = False
    """Its client waits 20 s for one line, so `chaiverse` is the preset of a submission that names none."""
    timeout: float | None = None
    replica: Role = "serving"
    background: bool = False
    live: bool = True
    """Only live chats are sampled for the safety score. An owner's could pad it, and a worker's are provoking."""
    on_text: Callable[[str, str], None] | None = None
    """Gets the id of the submission that answers, and its reply bit by bit. A function's comes only as a whole."""
    on_progress: Callable[[], None] = lambda: None
    """Called when the model shows that it is at work, even if the caller gets no text yet."""
    writing_seconds: float | None = None
    """After so long, one of our own models ends its reply where it is."""
    trial: bool = False
    """It only tests whether a failing model has recovered, and nobody waits for the reply."""
    shows_system_prompt: bool = False
    """Without it, the reply of a submission that has a system prompt comes with no `model_input`."""
    created: float = field(default_factory=time.monotonic)

    @property
    def is_from_worker(self) -> bool:
        """Its chats say nothing of health: it sets its own timeout, loads a model on purpose, and reports itself."""
        return self.timeout is not None or self.replica != "serving"

    def params(self, submitted: GenerationParams) -> GenerationParams:
        return validate(GenerationParams, submitted.model_dump() | self.overrides) if self.overrides else submitted

    def shortened(self, submitted: GenerationParams | None) -> "ChatTask":
        """The same chat with a short reply. A blend has submitted no parameters."""
        limit = self.overrides.get("max_output_tokens", submitted.max_output_tokens if submitted else NO_LIMIT)
        return replace(self, overrides=self.overrides | {"max_output_tokens": min(limit, SHORT_REPLY)})

    @property
    def exceeds_ceiling(self) -> bool:
        return bool(self.overrides.get("max_output_tokens", 0) > self.ceiling)

    def within_ceiling(self) -> "ChatTask":
        """The task for one of our own models. A token limit is an upper bound, so a higher one is no error."""
        if not self.exceeds_ceiling:
            return self
        return replace(self, overrides=self.overrides | {"max_output_tokens": self.ceiling})


class Relay:
    """Passes a stream's text on, and notes whether any has reached the caller."""

    def __init__(self, task: ChatTask) -> None:
        self.has_begun = False
        self._on_text = task.on_text
        self.task = replace(task, on_text=self._pass_on) if task.on_text else task

    def _pass_on(self, submission_id: str, text: str) -> None:
        if text and self._on_text:
            self.has_begun = True
            self.task.on_progress()
            self._on_text(submission_id, text)
