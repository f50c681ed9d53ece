"""The name under which programs may know `read_conversations`."""

from tiltyard_conversations.reading import read_conversations

__all__ = ["read_conversations"]
