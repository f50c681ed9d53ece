"""Votes as training data."""

from datetime import datetime

from sqlalchemy import exists, select

from tiltyard.battles import Preference, PreferencePage, Sides
from tiltyard.chat import Conversation
from tiltyard.ratings import VoteKind
from tiltyard_db import Database
from tiltyard_db.tables import battles, voided_battles

PAGE = 500


def preference_of(conversation: Conversation, replies: Sides, winner: str) -> Preference | None:
    """None where there is nothing to learn, or a trainer would read the reply as the rest of the bot's last turn."""
    turns = conversation.turns()
    if replies.a == replies.b or not turns or turns[-1]["role"] != "user":
        return None
    chosen, rejected = (replies.a, replies.b) if winner == "a" else (replies.b, replies.a)
    return Preference(
        prompt=[{"role": "system", "content": conversation.persona}] * bool(conversation.persona) + turns,
        chosen=[{"role": "assistant", "content": chosen}],
        rejected=[{"role": "assistant", "content": rejected}],
    )


async def preferences_after(database: Database, kind: VoteKind, after: str, since: datetime | None) -> PreferencePage:
    """Without ties, voided votes, and battles whose text is past its retention."""
    voided = exists().where(voided_battles.c.battle_id == battles.c.battle_id)
    query = select(battles).where(battles.c.battle_id > after, battles.c.winner.in_(["a", "b"]), ~voided)
    query = query.where(
        battles.c.kind == kind, battles.c.conversation != "", *([battles.c.created >= since] if since else [])
    )
    async with database.read() as connection:
        rows = (await connection.execute(query.order_by(battles.c.battle_id).limit(PAGE))).all()
    found = (
        preference_of(
            Conversation.model_validate_json(row.conversation), Sides.model_validate_json(row.replies), row.winner
        )
        for row in rows
    )
    return PreferencePage(preferences=list(filter(None, found)), next=rows[-1].battle_id if len(rows) == PAGE else None)
