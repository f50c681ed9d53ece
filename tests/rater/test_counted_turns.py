"""How turns are counted beside the votes, and what they do to a rating."""

from datetime import UTC, datetime

import pytest

from tiltyard.events import BattleSide, BattleVoted, RunEvent, TurnsCounted, new_event
from tiltyard.ratings import TurnChanges, Turns
from tiltyard_arena.pair_counts import Pair
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import VOTES
from tiltyard_db import open_database
from tiltyard_db.vote_counts import load_pairs
from tiltyard_rater.projector import apply_votes
from tiltyard_rater.ratings import compute_ratings

PAIR = Pair("people", "a", 1, "b", 1)


def side(name):
    return BattleSide(submission_id=name, run=1, reply_length=0)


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
