import json
from datetime import UTC, datetime

import pytest

from tests.support.installation import bodies
from tests.upgrade.released import unpack
from tiltyard.events import BattleSide, BattleVoted, new_event
from tiltyard.ratings import TurnChanges
from tiltyard_bus import Bus
from tiltyard_bus.export_format import from_line
from tiltyard_bus.messages import StoredMessage, decode
from tiltyard_bus.streams import VOTES
from tiltyard_cli.embedded.nats_server import NatsServer
from tiltyard_cli.operations.rebuild_ratings import rebuild_ratings
from tiltyard_db import open_database
from tiltyard_db.vote_counts import load_pairs
from tiltyard_rater.ratings import compute_ratings
from tiltyard_service import Context
from tiltyard_upgrade.database import upgrade_database
from tiltyard_upgrade.events import upcast


def message_of(body):
    return StoredMessage(VOTES.name, 1, datetime.now(UTC), BattleVoted.TYPE, body, {})


@pytest.mark.parametrize("lazy", [{}, {"signal": "regenerate", "turns": (TurnChanges(), TurnChanges())}])
def test_a_vote_of_today_is_not_touched(lazy):
    a, b = (BattleSide(submission_id=name, run=1, reply_length=0) for name in "ab")
    message = message_of(new_event(BattleVoted(battle_id="x", a=a, b=b, winner="b", **lazy), "test").encode())
    assert upcast(message) is message


@pytest.mark.parametrize("body", [b'"signal":"', b'{"signal":"up"}', b'{"data": {"signal": "up", "a": 1}}'])
def test_a_broken_event_is_left_to_its_reader(body):
    assert upcast(message_of(body)).body == body


def test_votes_that_came_with_a_gap_in_delivery_are_no_evidence(tmp_path):
    unpack("0.2.0", tmp_path)
    line = next(line for line in (tmp_path / "events.jsonl").read_text().splitlines() if "undelivered_gap" in line)
    rivals = json.loads(line)["data"]["rating"]["rivals"]
    message, _ = from_line(line)
    kept = decode(upcast(message)).data.rating.rivals
    assert kept.keys() == {name for name, pair in rivals.items() if "undelivered_gap" not in pair}


async def test_a_recount_of_old_lazy_votes_keeps_their_turns_and_ratings(settings, nats_program, tmp_path):
    async def counts():
        async with open_database(settings) as database, database.read() as connection:
            return await load_pairs(connection)

    answers = unpack("0.2.0", tmp_path)["answers"]
    await upgrade_database(settings)
    migrated = await counts()
    assert any(turns.undelivered and turns.regenerated for count in migrated.values() for turns in count.turns)
    server = NatsServer(nats_program, settings.home / "nats", "token")
    async with server.running(), Bus.connect(server.url, "test") as bus:
        stored = await bodies(bus, BattleVoted.TYPE, VOTES)
        assert any("turns" in event["data"]["a"] for event in stored), "the stream has them as they were written"
        await rebuild_ratings(Context(settings, bus))
    recounted = await counts()
    assert {pair: count.turns for pair, count in recounted.items()} == {
        pair: count.turns for pair, count in migrated.items()
    }
    for name, rating in compute_ratings(recounted, {}).items():
        assert rating.rating == pytest.approx(answers[f"/models/{name}"]["ratings"]["people"]["rating"], abs=0.5)
