"""Recognises from a request alone that it repeats a turn, or goes on from one.

The digests are keyed, so that one that outlasts a chat's text does not give it away.
"""

import json
from dataclasses import dataclass

from tiltyard.chat import Conversation
from tiltyard_auth.voter_digests import salted_digest


@dataclass(frozen=True)
class TurnDigests:
    salt: str
    owner: str
    arena: str
    voter: str | None
    conversation: Conversation

    def of_turn(self) -> str | None:
        """None if strangers could well send the same: no voter is named, and no reply has been answered yet."""
        if self.voter is None and self._last_exchange() is None:
            return None
        return self._digest("turn", self.conversation.persona, self.conversation.turns())

    def of_exchange(self, reply: str) -> str:
        """Of the person's last message and a reply to it. Apps cut long histories, so the rest is left out."""
        turns = self.conversation.turns()
        return self._of_exchange(turns[-1]["content"] if turns else "", reply)

    def of_previous_exchange(self) -> str | None:
        """What `of_exchange` gave in the turn before this one."""
        exchange = self._last_exchange()
        return self._of_exchange(*exchange) if exchange else None

    def _last_exchange(self) -> tuple[str, str] | None:
        """An app's own greeting comes before any message of the person's, and so is none."""
        turns = self.conversation.turns()
        for message, reply in zip(reversed(turns[:-1]), reversed(turns), strict=False):
            if reply["role"] == "assistant":
                return message["content"], reply["content"]
        return None

    def _of_exchange(self, message: str, reply: str) -> str:
        return self._digest("exchange", message.strip(), reply.strip())

    def _digest(self, *parts: object) -> str:
        return salted_digest(json.dumps([self.owner, self.arena, self.voter, *parts]), self.salt)
