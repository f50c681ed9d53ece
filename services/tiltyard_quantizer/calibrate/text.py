"""The conversations on which 4-bit weights are calibrated: the operator's, or the built-in ones."""

import hashlib
import random
from dataclasses import dataclass

from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError, blamed_on
from tiltyard_conversations import built_in
from tiltyard_conversations.files import read_whole_conversations
from tiltyard_settings import Settings

METHOD = 1
"""Part of the artifact's key. It rises whenever the same weights and text would be calibrated otherwise."""
MIN_TOKENS_PER_CONVERSATION = 8


@dataclass(frozen=True)
class CalibrationText:
    conversations: list[Conversation]
    tokens: int
    """The most that are read."""
    is_built_in: bool

    @property
    def digest(self) -> str:
        content = [METHOD, self.tokens, *(conversation.model_dump_json() for conversation in self.conversations)]
        return hashlib.sha256(repr(content).encode()).hexdigest()[:12]

    def describe(self) -> str:
        return "built-in chat" if self.is_built_in else "the operator's conversations"


def load_calibration_text(settings: Settings) -> CalibrationText:
    """The damage report's conversations are left out, or it would flatter the result."""
    path = settings.calibration_conversations
    with blamed_on("TILTYARD_CALIBRATION_CONVERSATIONS"):
        found = read_whole_conversations(path) if path else built_in("battle") + built_in("safety")
        measured = {message.message for chat in built_in("stress") for message in chat.chat_history[:1]}
        unseen = [chat for chat in found if not any(message.message in measured for message in chat.chat_history[:1])]
        if not unseen:
            raise PermanentError(f"{path} holds only the conversations of the damage report. Name others.")
    count = min(len(unseen), settings.calibration_tokens // MIN_TOKENS_PER_CONVERSATION)
    return CalibrationText(random.Random(0).sample(unseen, count), settings.calibration_tokens, path is None)
