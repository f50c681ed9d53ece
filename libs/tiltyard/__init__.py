"""Tiltyard's public interface: the client, and the models of submissions, records and events."""

from tiltyard.chat import Conversation, Message, Reply
from tiltyard.client import Client
from tiltyard.errors import ApiError, TiltyardError
from tiltyard.generation import Formatter, GenerationParams
from tiltyard.records import Action, LogEntry, Record, Stage, Status
from tiltyard.submissions import ModelSubmission

__all__ = [
    "Action",
    "ApiError",
    "Client",
    "Conversation",
    "Formatter",
    "GenerationParams",
    "LogEntry",
    "Message",
    "ModelSubmission",
    "Record",
    "Reply",
    "Stage",
    "Status",
    "TiltyardError",
]
