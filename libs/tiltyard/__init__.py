"""Tiltyard's public interface: the client, and the models of submissions, records and events."""

from tiltyard.arenas import Arena, ArenaSettings
from tiltyard.battles import Battle
from tiltyard.chat import Conversation, Message, Reply
from tiltyard.client import Client
from tiltyard.comparisons import Comparison
from tiltyard.errors import ApiError, TiltyardError
from tiltyard.generation import Formatter, GenerationParams
from tiltyard.ratings import Rating
from tiltyard.records import Action, LogEntry, Record
from tiltyard.states import Stage, Status
from tiltyard.submissions import BlendSubmission, FunctionSubmission, ModelSubmission
from tiltyard.upload_transfer import UploadedFolder, UploadProgress

__all__ = [
    "Action",
    "ApiError",
    "Arena",
    "ArenaSettings",
    "Battle",
    "BlendSubmission",
    "Client",
    "Comparison",
    "Conversation",
    "Formatter",
    "FunctionSubmission",
    "GenerationParams",
    "LogEntry",
    "Message",
    "ModelSubmission",
    "Rating",
    "Record",
    "Reply",
    "Stage",
    "Status",
    "TiltyardError",
    "UploadProgress",
    "UploadedFolder",
]
