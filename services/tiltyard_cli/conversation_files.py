"""The name under which programs may know `read_conversations`."""

from tiltyard_conversations.files import read_conversations

__all__ = ["read_conversations"]
