"""The chats that the profiler sends. Each fills the model's context, and begins as no other does, so none is cached."""

import random
import secrets

from tiltyard.chat import Conversation, Message
from tiltyard_conversations import built_in

CHARACTERS_PER_TOKEN = 5
"""More than any tokenizer packs, with the templates."""


def long_chat(number: int, tokens: int) -> Conversation:
    chance, texts = random.Random(number), [m.message for chat in built_in("battle") for m in chat.chat_history]
    history: list[Message] = []
    while len(history) % 2 == 0 or sum(len(m.message) for m in history) < tokens * CHARACTERS_PER_TOKEN:
        history.append(Message(sender="Bot" if len(history) % 2 else "user", message=chance.choice(texts)))
    return Conversation(memory=f"{secrets.token_hex(4)} is a friendly assistant.", chat_history=history)
