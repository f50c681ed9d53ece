"""How turns are counted beside the votes, and what they do to a rating."""

from datetime import UTC, datetime

import pytest
from sqlalchemy import MetaData, Table, insert

from tiltyard.events import BattleSide, BattleVoided, BattleVoted, RunEvent, TurnsCounted, new_event
from tiltyard.ratings import TurnChanges, Turns
from tiltyard_arena.pair_counts import Pair, PairCount
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import VOTES
from tiltyard_db import open_database
from tiltyard_db.vote_counts import load_pairs
from tiltyard_gateway.arena.turn_counts import unreported_turns_of
from tiltyard_rater.projector import apply_votes
from tiltyard_rater.ratings import compute_ratings
from tiltyard_upgrade.database import migrate, upgrade_database

PAIR = Pair("people", "a", 1, "b", 1)


def side(name, turns=None):
    return BattleSide(submission_id=name, run=1, reply_length=0, turns=turns)


def regenerations(shown, hidden, count):
    vote = {"a": side(shown), "b": side(hidden), "winner": "b", "signal": "regenerate"}
    return [BattleVoted(battle_id=f"{shown}{n}", turns=(TurnChanges(), TurnChanges()), **vote) for n in range(count)]


def report(name, of_a, of_b):
    a, b = (RunEvent(submission_id=own, run=1) for own in "ab")
    return TurnsCounted(report_id=name, a=a, b=b, turns=(TurnChanges(**of_a), TurnChanges(**of_b)))


async def count(database, history):
    events = [new_event(data, "test") for data in history]
    messages = [
        StoredMessage(VOTES.name, sequence, datetime.now(UTC), event.type, event.encode(), {})
        for sequence, event in enumerate(events, 1)
    ]
    async with database.write() as connection:
        await apply_votes(None, 20, connection, messages)
        return await load_pairs(connection)


@pytest.mark.parametrize("delivered", [100, 50, 10])
async def test_of_two_whose_replies_are_liked_alike_the_one_that_delivers_less_is_not_rated_higher(settings, delivered):
    turns = report("r", {"drawn": 100}, {"drawn": 100, "undelivered": 100 - delivered})
    async with open_database(settings) as database:
        pairs = await count(database, [*regenerations("a", "b", 20), *regenerations("b", "a", delivered // 5), turns])
    a, b = compute_ratings(pairs, {}).values()
    assert (b.rating, b.rivals["a"].wins) == pytest.approx((a.rating, delivered // 5))


async def test_reports_add_up_in_any_order_and_once_each(settings):
    regenerated, returned = {"drawn": 2, "regenerated": 1}, {"regenerated": -1, "went_on": 1}
    async with open_database(settings) as database:
        pairs = await count(database, [report("second", returned, {}), *regenerations("a", "b", 1)])
        assert (pairs[PAIR].turns, pairs[PAIR].battles) == ((Turns(), Turns()), 1)
        pairs = await count(database, [report("first", regenerated, {}), report("second", returned, {})] * 2)
    assert pairs[PAIR].turns == (Turns(drawn=2, went_on=1), Turns())


def store_in_schema_7(connection, counted):
    migrate(connection, "7")
    pairs, cells, turns = (
        Table(name, MetaData(), autoload_with=connection) for name in ("pair_counts", "vote_cells", "unreported_turns")
    )
    names = pairs.c.keys()
    connection.execute(insert(pairs), {name: (PAIR._asdict() | vars(counted))[name] for name in names})
    for outcome, signal, votes in (("loss", "regenerate", 2), ("loss", "down", 1), ("win", "regenerate", 1)):
        cell = {"outcome": outcome, "signal": signal, "bucket": 0, "votes": votes, "feature_sum": 0}
        connection.execute(insert(cells), PAIR._asdict() | cell)
    waiting = {"submission_id": "a", "run": 1, "rival": "b", "rival_run": 1, "drawn": 3, "undelivered": 0, "went_on": 2}
    connection.execute(insert(turns), waiting)


async def test_the_upgrade_and_a_replay_derive_the_same_regenerations_from_older_votes(on_each_database, tmp_path):
    def old_vote(name, shown, hidden, signal="regenerate"):
        return BattleVoted(battle_id=name, a=shown, b=hidden, winner="b", signal=signal)

    of_a, of_b = Turns(drawn=10, went_on=4), Turns(drawn=10, undelivered=5, went_on=2)
    history = [old_vote("first", side("a", of_a), side("b", of_b)), old_vote("rival", side("b"), side("a"))]
    history += [old_vote(name, side("a"), side("b"), name) for name in ("regenerate", "down")]
    history += [voided := old_vote("voided", side("a"), side("b")), BattleVoided(vote=voided)]
    elsewhere = on_each_database.model_copy(update={"home": tmp_path / "replay", "database_url": None})
    async with open_database(elsewhere) as database:
        replayed: PairCount = (await count(database, history))[PAIR]
    assert [turns.regenerated for turns in replayed.turns] == [2, 1]
    assert replayed.results == (1, 3), "its ratings stay as they were"

    async with open_database(on_each_database, migrating=False) as database, database.write() as connection:
        await connection.run_sync(store_in_schema_7, replayed)
    await upgrade_database(on_each_database)
    async with open_database(on_each_database) as database, database.read() as connection:
        assert await load_pairs(connection) == {PAIR: replayed}
        assert (await unreported_turns_of(connection, PAIR))[0] == TurnChanges(played=3, drawn=3, went_on=2)
