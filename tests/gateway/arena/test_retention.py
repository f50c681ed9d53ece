"""What the gateway forgets."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import insert, select

from tiltyard_db import open_database
from tiltyard_db.tables import battles, conversation_sets
from tiltyard_gateway.arena import retention


def days_ago(days):
    return datetime.now(UTC) - timedelta(days=days)


def battle(name, days, winner=None, kind="people"):
    text = {"conversation": "Hello", "replies": "{}", "sides": "[]"}
    return {"battle_id": name, "kind": kind, "created": days_ago(days), "winner": winner} | text


async def test_by_default_only_voted_battles_outlast_the_vote_window(on_each_database, monkeypatch):
    async def left_after_a_pass(vote_window=on_each_database.vote_window, text_limit=retention.DEFAULT_CHAT_RETENTION):
        await retention.Retention(database, vote_window, text_limit).remove_expired()
        async with database.read() as connection:
            texts = await connection.execute(select(battles.c.battle_id, battles.c.conversation))
            return dict(texts.all()), set(await connection.scalars(select(conversation_sets.c.digest)))

    monkeypatch.setattr(retention, "BATCH", 2)
    rows = [battle("voted", 89, "a"), battle("waiting", 6), battle("unjudged", 8, kind="judge")]
    rows += [battle(f"abandoned{number}", 8) for number in range(4)]
    sets = [{"digest": f"{days} days", "conversations": "[]", "created": days_ago(days)} for days in (0, 6, 8)]
    async with open_database(on_each_database) as database:
        async with database.write() as connection:
            await connection.execute(insert(battles), rows)
            await connection.execute(insert(conversation_sets), sets)
        assert [len(left) for left in await left_after_a_pass(vote_window=1e300)] == [7, 3]
        assert await left_after_a_pass() == ({"voted": "Hello", "waiting": "Hello"}, {"0 days", "6 days"})
        assert await left_after_a_pass(text_limit=0) == ({"voted": "", "waiting": ""}, {"0 days"})
