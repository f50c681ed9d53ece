"""Reads a file of conversations: JSON Lines, or one JSON list."""

from pathlib import Path

from tiltyard.battles import BattleRequest
from tiltyard.errors import PermanentError
from tiltyard.textfiles import read_text
from tiltyard.validation import parse_json, validate, with_plain_keys

_FIELDS = {*BattleRequest.model_fields, "messages"}


def read_conversations(path: Path) -> list[BattleRequest]:
    text = read_text(path)
    if text.lstrip().startswith("["):
        entries = {f"{path}, entry {number}": value for number, value in enumerate(parse_json(text, str(path)), 1)}
    else:
        lines = {f"{path}, line {number}": line.strip("\ufeff \t") for number, line in enumerate(text.split("\n"), 1)}
        entries = {place: parse_json(line, place) for place, line in lines.items() if line}
    if not entries:
        raise PermanentError(f"{path} holds no conversations. Write one JSON object on each line.")
    return [_conversation(value, place) for place, value in entries.items()]


def _conversation(value: object, place: str) -> BattleRequest:
    """Data sets carry ids and labels beside the chat, so other fields are dropped, as long as a history is there."""
    value = with_plain_keys(value)
    if isinstance(value, dict) and ("messages" in value or "chat_history" in value):
        value = {name: part for name, part in value.items() if name in _FIELDS and part is not None}
    try:
        return validate(BattleRequest, value)
    except PermanentError as error:
        raise PermanentError(f"{place}: {error}") from error
