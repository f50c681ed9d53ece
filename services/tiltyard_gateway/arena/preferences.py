"""Votes as training data."""

from datetime import datetime

from sqlalchemy import exists, select

from tiltyard.battles import Preference, PreferencePage, Sides
from tiltyard.chat import Conversation
from tiltyard.ratings import VoteKind
from tiltyard_db import Database
from tiltyard_db.tables import battles, voided_battles
from tiltyard_gateway.chat.openai_format import as_messages

PAGE = 500


def preference_of(conversation: Conversation, replies: Sides, winner: str) -> Preference | None:
    """A vote as a pair to train on. There is none if the replies are equal, or would continue the bot's own turn."""
    turns = conversation.turns()
    if replies.a == replies.b or not turns or turns[-1]["role"] != "user":
        return None
    chosen, rejected = (replies.a, replies.b) if winner == "a" else (replies.b, replies.a)
    return Preference(
        prompt=as_messages(conversation),
        chosen=[{"role": "assistant", "content": chosen}],
        rejected=[{"role": "assistant", "content": rejected}],
    )


async def preferences_after(
    database: Database, arena: str, kind: VoteKind, after: str, since: datetime | None
) -> PreferencePage:
    """One page of preferences, without ties, voided votes, and battles whose text is past its retention."""
    voided = exists().where(voided_battles.c.battle_id == battles.c.battle_id)
    query = select(battles).where(
        battles.c.battle_id > after,
        battles.c.arena == arena,
        battles.c.kind == kind,
        battles.c.winner.in_(["a", "b"]),
        battles.c.conversation != "",
        ~voided,
    )
    if since:
        query = query.where(battles.c.created >= since)
    async with database.read() as connection:
        rows = (await connection.execute(query.order_by(battles.c.battle_id).limit(PAGE))).all()
    preferences = []
    for row in rows:
        conversation = Conversation.model_validate_json(row.conversation)
        if preference := preference_of(conversation, Sides.model_validate_json(row.replies), row.winner):
            preferences.append(preference)
    return PreferencePage(preferences=preferences, next=rows[-1].battle_id if len(rows) == PAGE else None)
