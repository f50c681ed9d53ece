"""Recognises from a request alone that it repeats a turn, or goes on from one.

The digests are keyed, so that one that outlasts a chat's text does not give it away.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tiltyard.chat import Conversation
from tiltyard_bus.bus_secrets import salted_digest


@dataclass(frozen=True)
class TurnDigests:
    salt: str
    owner: str
    arena: str
    voter: str | None
    conversation: Conversation
    parameters: dict[str, Any]
    """The rest of the request, as it was sent."""

    @property
    def is_personal(self) -> bool:
        """False if strangers could well send the same: no voter is named, and no reply has been answered yet."""
        return self.voter is not None or self.of_previous_exchange is not None

    @cached_property
    def of_turn(self) -> str:
        return self._digest("turn", self.conversation.persona, self.conversation.turns())

    @cached_property
    def of_request(self) -> str:
        """An app that asks again with a higher limit says nothing of the reply, so that is another request."""
        return self._digest("request", self.of_turn, json.dumps(self.parameters, sort_keys=True))

    def of_exchange(self, reply: str) -> str:
        """Of the person's last message and a reply to it. Apps cut long histories, so the rest is left out."""
        turns = self.conversation.turns()
        return self._of_exchange(turns[-1]["content"] if turns else "", reply)

    @cached_property
    def of_previous_exchange(self) -> str | None:
        """What `of_exchange` gave in the turn before this one. An app's own greeting follows no message, so is none."""
        turns = self.conversation.turns()
        for message, reply in zip(reversed(turns[:-1]), reversed(turns), strict=False):
            if reply["role"] == "assistant":
                return self._of_exchange(message["content"], reply["content"])
        return None

    def _of_exchange(self, message: str, reply: str) -> str:
        return self._digest("exchange", message.strip(), reply.strip())

    def _digest(self, *parts: object) -> str:
        return salted_digest(json.dumps([self.owner, self.arena, self.voter, *parts]), self.salt)
