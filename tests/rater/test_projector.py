"""An event that the rater cannot apply costs only itself."""

import random
from datetime import UTC, datetime

from sqlalchemy import select

from tests.support.installation import HELLO, arena, bodies
from tests.support.rater import vote
from tests.support.waiting import eventually
from tiltyard.events import BattleVoided, BattleVoted, new_event
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import DEAD_LETTERS, VOTES
from tiltyard_db import open_database, tables
from tiltyard_db.vote_counts import load_pairs
from tiltyard_rater.projector import apply_votes
from tiltyard_rater.ratings import compute_ratings

TABLES = (tables.pair_counts, tables.voter_counts, tables.counted_battles, tables.voided_battles)


def contradictory_history(chance, length):
    """Few battles, cast and voided in any order, and seldom with the same vote twice."""
    for sequence in range(1, length + 1):
        cast = vote(chance.choice("ac"), "b", chance.choice(["a", "b", "tie"]), chance.choice([None, "x", "y"]))
        cast = cast.model_copy(update={"battle_id": str(chance.randrange(length // 2))})
        event = new_event(chance.choice([cast, BattleVoided(vote=cast)]), "test")
        yield StoredMessage(VOTES.name, sequence, datetime.now(UTC), event.type, event.encode(), {})


async def test_contradictory_events_give_the_same_counts_however_they_are_batched(settings):
    settings.home.mkdir()
    async with open_database(settings) as database:
        for seed in range(2):
            messages = list(contradictory_history(random.Random(seed), 60))
            results = []
            for size in (1, 7, len(messages)):
                async with database.write() as connection:
                    for table in TABLES:
                        await connection.execute(table.delete())
                    for start in range(0, len(messages), size):
                        await apply_votes(None, 2, connection, messages[start : start + size])
                        compute_ratings(await load_pairs(connection), {})  # It raises on a negative count.
                    results.append([set(await connection.execute(select(table))) for table in TABLES])
            assert results[0] == results[1] == results[2]


async def cast_vote(yard):
    battle = await yard.post("/battles", HELLO)
    await yard.post(f"/battles/{battle['battle_id']}/vote", {"winner": "a"})


async def test_a_void_of_another_vote_is_a_dead_letter(settings, endpoints):
    async with arena(settings, endpoints) as (yard, (name, _)):
        await cast_vote(yard)
        [voted] = await eventually(lambda: bodies(yard.bus, "battle.voted", VOTES))
        await yard.bus.emit(BattleVoided(vote=BattleVoted(**voted["data"] | {"winner": "tie"})))
        await cast_vote(yard)
        await yard.until(name, lambda record: record["num_battles"] == 2)
        [letter] = await bodies(yard.bus, "dead.rater", DEAD_LETTERS)
        assert "negative" in letter["cause"]
