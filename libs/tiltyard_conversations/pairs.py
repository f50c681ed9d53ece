"""Preference pairs, as `tiltyard export preferences` writes them and as data sets publish them."""

from typing import Any, NamedTuple

from tiltyard.battles import BattleRequest
from tiltyard.chat import Conversation
from tiltyard.errors import PermanentError
from tiltyard.json_limits import require_shallow
from tiltyard.validation import validate, with_plain_keys
from tiltyard_conversations.layouts import as_openai_turn, conversation_fields, transcript_turns


class Pair(NamedTuple):
    conversation: Conversation
    chosen: str
    rejected: str


def pair_of(record: Any, place: str) -> Pair:
    require_shallow(record, place)
    fields = with_plain_keys(record) if isinstance(record, dict) else {}
    if fields.get("chosen") is None or fields.get("rejected") is None:
        raise PermanentError(f"{place} should be an object with prompt, chosen and rejected. Add what it lacks.")
    try:
        (lead_up, chosen), (other_lead_up, rejected) = (
            _split_off_reply(fields[side]) for side in ("chosen", "rejected")
        )
        if lead_up != other_lead_up:
            raise PermanentError("chosen and rejected differ before their last message. Keep one reply in each.")
        return Pair(_conversation_before(fields, lead_up), chosen, rejected)
    except PermanentError as error:
        raise PermanentError(f"{place}: {error}") from error


def _split_off_reply(side: Any) -> tuple[list[Any], str]:
    """A side is the reply alone, or the whole conversation with it. Returns the turns before it, and its text."""
    if isinstance(side, str | int | float):
        turns = transcript_turns(str(side)) or [{"role": "assistant", "content": str(side)}]
    else:
        turns = [as_openai_turn(turn) for turn in (side if isinstance(side, list) else [side])]
    last = _read_conversation({"messages": turns[-1:]}).chat_history if turns else []
    if not last or last[0].role != "assistant":
        raise PermanentError("chosen and rejected should each be a reply, or end with the assistant's message.")
    return turns[:-1], last[0].message


def _conversation_before(fields: dict[str, Any], lead_up: list[Any]) -> Conversation:
    if lead_up and not isinstance(fields.get("prompt"), list):
        return _read_conversation({"messages": lead_up})
    # Without its replies, a record of any layout is the conversation that they answer.
    asked = conversation_fields(fields | {"chosen": "", "rejected": ""})
    if not asked.keys() & {"messages", "chat_history"}:
        raise PermanentError("the prompt is missing. Give it as text, or as a list of messages.")
    return _read_conversation(asked)


def _read_conversation(fields: dict[str, Any]) -> Conversation:
    return validate(BattleRequest, fields)
