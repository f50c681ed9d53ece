"""Turns a chat from a published data set into the fields of a conversation. Ids and labels beside it are dropped."""

import re
from typing import Any

from tiltyard.battles import BattleRequest

_OWN_FIELDS = {*BattleRequest.model_fields, "messages"}
_TURN_LISTS = ("messages", "conversations", "conversation", "prompt", "chosen", "conversation_a", "dialog", "dialogue")
"""OpenAI's, ShareGPT's, LMSYS's, TRL's two and the arena's names for a list of turns, and two plain ones."""
_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai", "function_call"), "assistant"),
    "observation": "tool",
}
_QUESTIONS = ("instruction", "question", "query")
_ANSWERS = ("output", "response", "completion", "answer", "chosen", "rejected", "response_a")
_TRANSCRIPT_TURN = re.compile(r"\n\n(Human|Assistant): ?")


def is_turn(record: Any) -> bool:
    return isinstance(record, dict) and ({"role", "content"} <= record.keys() or {"from", "value"} <= record.keys())


def conversation_fields(record: Any) -> Any:
    """A record in no known layout stays as it is, so that validation names what is wrong with it."""
    if isinstance(record, list):
        record = {"messages": record}
    if not isinstance(record, dict):
        return record
    fields = {name: part for name, part in record.items() if part is not None}
    if isinstance(fields.get("body"), dict):  # A line of OpenAI's batch input.
        fields = fields["body"]
    own = {name: part for name, part in fields.items() if name in _OWN_FIELDS}
    turns = None if "chat_history" in fields else _turns_in(fields)
    if turns is None:
        return own if "chat_history" in fields or "messages" in fields else record
    if "messages" not in fields or not isinstance(own.get("prompt", ""), str) or _repeats_a_turn(own, turns):
        own.pop("prompt", None)  # Here it is not the scene.
    system = fields.get("system") or fields.get("system_prompt")
    has_system_turn = any(isinstance(turn, dict) and turn.get("role") == "system" for turn in turns[:1])
    opening = [{"role": "system", "content": system}] if system and not has_system_turn else []
    return own | {"messages": opening + turns}


def _repeats_a_turn(fields: dict[str, Any], turns: list[Any]) -> bool:
    return any(isinstance(turn, dict) and turn.get("content") == fields.get("prompt", ()) for turn in turns)


def _turns_in(fields: dict[str, Any]) -> list[Any] | None:
    for name in _TURN_LISTS:
        if isinstance(fields.get(name), list):
            turns = [_as_openai_turn(turn) for turn in fields[name]]
            if name != "chosen" or len(turns) > 1:  # Otherwise it is the answer alone.
                return turns
    if isinstance(fields.get("turns"), list):  # MT-Bench's later questions follow an answer that is not there.
        return [_user(turn.get("content") if isinstance(turn, dict) else turn) for turn in fields["turns"][:1]]
    for name in ("prompt", "chosen"):
        if isinstance(fields.get(name), str) and _TRANSCRIPT_TURN.match(fields[name]):  # As in Anthropic's HH-RLHF.
            _, *parts = _TRANSCRIPT_TURN.split(fields[name])
            pairs = zip(parts[::2], parts[1::2], strict=True)
            return [_as_openai_turn({"role": role, "content": text}) for role, text in pairs]
    return _instruction_turns(fields)


def _instruction_turns(fields: dict[str, Any]) -> list[Any] | None:
    """Alpaca's layout and its like. A `prompt` is a question only beside its answer: alone, it is our scene."""
    names = (*_QUESTIONS, "prompt", "input") if any(name in fields for name in _ANSWERS) else _QUESTIONS
    name = next((name for name in names if name in fields), None)
    if name is None:
        return None
    parts = [fields[name], *(fields.get(extra) for extra in ("input", "context") if extra != name)]
    turns: list[Any] = []
    history = fields.get("history") or []
    for exchange in history if isinstance(history, list) else [history]:
        if isinstance(exchange, list) and len(exchange) == 2:
            turns += [_user(exchange[0]), {"role": "assistant", "content": exchange[1]}]
        else:
            turns.append(_as_openai_turn(exchange))
    is_text = all(isinstance(part, str | None) for part in parts)
    return [*turns, _user("\n".join(filter(None, parts)) if is_text else parts)]


def _user(content: object) -> dict[str, object]:
    return {"role": "user", "content": content}


def _as_openai_turn(turn: Any) -> Any:
    if not isinstance(turn, dict):
        return turn
    role = str(turn.get("role") or turn.get("from")).strip().lower()
    content = next((turn[name] for name in ("content", "value", "text") if turn.get(name) is not None), None)
    return {"role": _ROLES.get(role, role), "content": content}
