"""Votes as training data."""

from typing import Any

from sqlalchemy import Row, select

from tiltyard.battles import Preference, PreferencePage, Sides
from tiltyard.chat import Conversation
from tiltyard_db import Database
from tiltyard_db.tables import battles
from tiltyard_gateway.arena.battle_history import BattleFilter
from tiltyard_gateway.chat.openai_format import as_messages

PAGE = 500


def preference_of(conversation: Conversation, replies: Sides, winner: str) -> Preference | None:
    """A vote as a pair to train on. There is none if the replies are equal, or would continue the bot's own turn."""
    conversation = conversation.with_system_first()  # Trainers take a prompt that ends with the user's turn.
    turns = conversation.turns()
    if replies.a == replies.b or not turns or turns[-1]["role"] != "user":
        return None
    chosen, rejected = (replies.a, replies.b) if winner == "a" else (replies.b, replies.a)
    return Preference(
        prompt=as_messages(conversation),
        chosen=[{"role": "assistant", "content": chosen}],
        rejected=[{"role": "assistant", "content": rejected}],
    )


async def preferences_after(database: Database, wanted: BattleFilter, after: str, *, details: bool) -> PreferencePage:
    """One page of preferences, without ties, voided votes, and battles whose text is past its retention."""
    # A regeneration says only that the first reply was not liked. Going on from the second says that it was better.
    is_preference = battles.c.signal.is_(None) | (battles.c.went_on_from_b & (battles.c.winner == "b"))
    query = select(battles).where(
        *wanted.conditions(),
        battles.c.battle_id > after,
        battles.c.winner != "tie",
        battles.c.conversation != "",
        is_preference,
    )
    async with database.read() as connection:
        rows = (await connection.execute(query.order_by(battles.c.battle_id).limit(PAGE))).all()
    preferences = []
    for row in rows:
        conversation = Conversation.model_validate_json(row.conversation)
        if preference := preference_of(conversation, Sides.model_validate_json(row.replies), row.winner):
            preferences.append(preference.model_copy(update=_details(row)) if details else preference)
    return PreferencePage(preferences=preferences, next=rows[-1].battle_id if len(rows) == PAGE else None)


def _details(row: Row[Any]) -> dict[str, object]:
    chosen, rejected = (row.a_id, row.b_id) if row.winner == "a" else (row.b_id, row.a_id)
    return {"chosen_model": chosen, "rejected_model": rejected, "battle_id": row.battle_id, "time": row.created}
