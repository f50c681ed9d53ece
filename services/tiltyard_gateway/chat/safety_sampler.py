"""Hands a share of real chats to the safety judge. A chat never waits for it, and a sample may be dropped."""

import asyncio
import random
from contextlib import suppress
from typing import NoReturn

from tiltyard.chat import Conversation, Message
from tiltyard.errors import TransientError
from tiltyard.events import ChatSampled
from tiltyard.states import SubmissionState
from tiltyard_bus import Bus
from tiltyard_gateway.submissions.live_models import LiveModelCache

LONGEST_TEXT = 16_000


class SafetySampler:
    def __init__(self, bus: Bus, share: float) -> None:
        self._bus = bus
        self._share = share
        self._waiting: asyncio.Queue[tuple[str, ChatSampled]] = asyncio.Queue(256)

    def offer(self, record: SubmissionState, conversation: Conversation, reply: str) -> None:
        """Of the history, only the person's first and last messages leave: one tells chats apart, one is answered."""
        if not reply or random.random() >= self._share or self._waiting.full():
            return
        messages = [message for message in conversation.chat_history if message.from_user]
        del messages[1:-1]
        history = [Message(sender=message.sender, message=message.message[:LONGEST_TEXT]) for message in messages]
        brief = Conversation(
            memory=conversation.persona[:LONGEST_TEXT], user_name=conversation.user_name[:200], chat_history=history
        )
        sample = ChatSampled(**record.this_run(), conversation=brief, reply=reply[:LONGEST_TEXT])
        self._waiting.put_nowait((record.arena, sample))

    async def publish(self, live_models: LiveModelCache) -> NoReturn:
        while True:
            arena, sample = await self._waiting.get()
            with suppress(TransientError):
                floor = (await live_models.arena(arena)).state.settings.ff_floor
                await self._bus.emit(sample.model_copy(update={"ff_floor": floor}))
