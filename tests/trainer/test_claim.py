"""One trainer at a time has a retraining, however the others stop."""

import asyncio
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest

from tests.support.waiting import eventually
from tiltyard.training import Retraining
from tiltyard_bus import Bus
from tiltyard_bus.protocols.retrainings import ArenaRetrainings, open_retrainings
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service import Context
from tiltyard_trainer import service
from tiltyard_trainer.claim import Claim, ClaimLost
from tiltyard_trainer.retrainer import Retrainer

RETRAINING = Retraining(id="1", arena="main", champion="a_v1", requested_by="ann", requested=datetime.now(UTC))


@pytest.fixture
async def bucket(bus):
    bucket = await open_retrainings(bus)
    await bucket.put("main", ArenaRetrainings().followed_by(RETRAINING))
    return bucket


@pytest.fixture
def begun(monkeypatch):
    """Each attempt's number and its trainer's connection. No attempt ends by itself."""
    attempts = []

    async def retrain(retrainer, claim):
        attempts.append((claim.attempt, retrainer.context.bus))
        await asyncio.Event().wait()

    monkeypatch.setattr(Retrainer, "retrain", retrain)
    return attempts


@pytest.fixture
def trainer(settings, nats_url):
    @asynccontextmanager
    async def trainer(**changes):
        async with Bus.connect(nats_url, "trainer") as bus:
            context = Context(settings.model_copy(update=changes), bus)
            task = asyncio.create_task(service.run(context))
            try:
                await context.started.wait()
                yield bus
            finally:
                await cancel_and_wait(task)

    return trainer


async def test_only_the_latest_attempt_may_write_and_none_begins_after_the_end(bucket):
    paused = await Claim.take(bucket, "main")
    heir = await Claim.take(bucket, "main")
    for late in (paused.log("Still here."), paused.hand_back()):
        with pytest.raises(ClaimLost):
            await late
    await heir.log("Done.", state="declined")
    with pytest.raises(ClaimLost):
        await Claim.take(bucket, "main")
    await bucket.change("main", lambda stored: stored.followed_by(RETRAINING.model_copy(update={"id": "2"})))
    assert (await Claim.take(bucket, "main")).attempt == paused.attempt
    with pytest.raises(ClaimLost):
        await paused.log("Still here.")


async def test_a_second_trainer_waits_until_the_first_stops_which_uses_up_no_attempt(bucket, begun, trainer):
    first = trainer(ack_wait=600)
    first_bus = await first.__aenter__()
    await eventually(lambda: begun)
    looks = await first_bus.nats.subscribe("$JS.API.>")
    async with trainer(ack_wait=0.1) as second_bus:
        for _ in range(3):
            while b"retraining.main" not in (look := await looks.next_msg(20)).subject.encode() + look.data:
                pass
        assert begun == [(1, first_bus)]
        await first.__aexit__(None, None, None)
        await eventually(lambda: begun[1:])
        assert begun[1] == (1, second_bus)


async def test_a_killed_trainers_work_goes_to_the_next_until_the_attempts_are_used_up(bucket, begun, trainer):
    async def has_failed():
        return (await bucket.get("main")).retrainings[-1].state == "failed"

    for attempt in (1, 2):
        async with trainer(ack_wait=1, attempts=2) as bus:
            await eventually(lambda attempt=attempt: len(begun) == attempt)
            await bus.nats.close()  # As after SIGKILL: nothing is handed back.
    async with trainer(ack_wait=1, attempts=2):
        await eventually(has_failed)
    assert [attempt for attempt, _ in begun] == [1, 2]
    assert "died in each of 2 attempts" in (await bucket.get("main")).retrainings[-1].logs[-1].entry


async def test_a_retraining_that_was_stored_with_a_lease_of_its_own_is_taken_up(bus, bucket, begun, trainer):
    running = RETRAINING.model_dump(mode="json") | {"state": "running"}
    stored = {"retrainings": [running], "lease": {"trainer": "gone", "expires": 1.0}, "attempts": 1}
    await (await bus.jetstream.key_value(bucket.name)).put("main", json.dumps(stored).encode())
    async with trainer() as trainers_bus:
        assert await eventually(lambda: begun) == [(2, trainers_bus)]
