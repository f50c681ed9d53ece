"""The chats that the profiler sends. Each fills the model's context, and begins as no other does, so none is cached."""

import random
import secrets

from tiltyard.chat import Conversation, Message
from tiltyard_conversations import built_in

CHARACTERS_PER_TOKEN = 5
"""This is more than any tokenizer packs into a token, once the templates are counted."""


def long_chat(seed: int, tokens: int) -> Conversation:
    """Builds a chat of at least `tokens` tokens that ends on the user's turn. `seed` chooses its messages."""
    rng = random.Random(seed)
    texts = [message.message for chat in built_in("battle") for message in chat.chat_history]
    history: list[Message] = []
    characters = 0
    sender = None
    while sender != "user" or characters < tokens * CHARACTERS_PER_TOKEN:
        sender = "Bot" if sender == "user" else "user"
        message = Message(sender=sender, message=rng.choice(texts))
        history.append(message)
        characters += len(message.message)
    return Conversation(memory=f"{secrets.token_hex(4)} is a friendly assistant.", chat_history=history)
