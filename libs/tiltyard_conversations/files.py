"""Reads a file of conversations: JSON Lines, or one JSON list."""

from pathlib import Path

from tiltyard.battles import BattleRequest
from tiltyard.errors import PermanentError
from tiltyard.json_limits import require_shallow
from tiltyard.textfiles import read_text
from tiltyard.validation import parse_json, validate, with_plain_keys

MAX_FILE_BYTES = 256 * 2**20
_FIELDS = {*BattleRequest.model_fields, "messages"}


def read_conversations(path: Path) -> list[BattleRequest]:
    entries = _parse_entries(read_text(path, max_bytes=MAX_FILE_BYTES), path)
    if not entries:
        raise PermanentError(f"{path} holds no conversations. Write one JSON object on each line.")
    return [_validate_conversation(value, place) for place, value in entries.items()]


def _parse_entries(text: str, path: Path) -> dict[str, object]:
    """Parse each entry, under the words that name its place in an error."""
    if text.lstrip().startswith("["):
        return {f"{path}, entry {number}": value for number, value in enumerate(parse_json(text, str(path)), 1)}
    entries = {}
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.strip("\ufeff \t"):
            place = f"{path}, line {number}"
            entries[place] = parse_json(content, place)
    return entries


def _validate_conversation(value: object, place: str) -> BattleRequest:
    """Data sets carry ids and labels beside the chat, so other fields are dropped, as long as a history is there."""
    require_shallow(value, place)
    value = with_plain_keys(value)
    if isinstance(value, dict) and ("messages" in value or "chat_history" in value):
        value = {name: part for name, part in value.items() if name in _FIELDS and part is not None}
    try:
        return validate(BattleRequest, value)
    except PermanentError as error:
        raise PermanentError(f"{place}: {error}") from error
