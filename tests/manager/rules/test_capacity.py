"""Who yields to a waiting submission, and what counts as stalled."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import tiny
from tests.support.installation import predictors, running
from tests.support.manager import START, Story
from tests.support.waiting import eventually
from tiltyard import BlendSubmission, Stage, Status
from tiltyard.ratings import Rating
from tiltyard.states import StageTiming, Waiting, engine_name
from tiltyard_db.arenas import only_main
from tiltyard_deployer.runtimes.process import ProcessRuntime
from tiltyard_manager.rules.capacity import plan_eviction
from tiltyard_manager.rules.stalls import StallDetector
from tiltyard_manager.rules.vote_activity import VoteActivity
from tiltyard_process.settings import Settings


def record(name, status=Status.DEPLOYED, minute=0, **fields):
    about = {"submission_id": name, "status_since": START + timedelta(minutes=minute)}
    return Story().reach(status).record.model_copy(update=about | fields)


WAITING = record("new", Status.PENDING, waiting=Waiting(reason="Full", since=START, needs_room=True))
BLEND = record("blend", submission=BlendSubmission(submissions=["a"]))


@pytest.mark.parametrize(
    ("others", "minutes", "expected"),
    [
        ([record("a"), record("b", Status.INACTIVE, 2), record("c", Status.INACTIVE, 1)], 3, "c"),
        ([record("a", minute=5), record("b", minute=1)], 60, "waits"),
        ([record("a", minute=5), record("b", minute=1)], 61, "b"),
        ([record("a", pinned=True)], 59, "waits"),
        ([record("a", pinned=True)], 60, "fails"),
        ([record("a", Status.INACTIVE), BLEND], 59, "waits"),
        ([record("a", Status.INACTIVE), BLEND], 60, "a"),
        ([record("a", Status.PENDING, stage=Stage.STRESS)], 600, "waits"),
        ([record("a", engine=engine_name("key")), record("b", Status.PENDING, artifact="key")], 600, "waits"),
    ],
)
def test_who_yields(others, minutes, expected):
    room = plan_eviction(
        [record("best", champion=True), WAITING, *others], only_main(), START + timedelta(minutes=minutes), Settings()
    )
    assert ("waits" if room is None else room.yielding.submission_id if room.yielding else "fails") == expected


@pytest.mark.parametrize(("arena", "is_named"), [("main", True), ("support", False)])
def test_a_reason_names_no_model_of_another_arena(arena, is_named):
    arenas = only_main()
    arenas["support"] = arenas["main"]
    records = [record("best", champion=True), WAITING, record("old", Status.INACTIVE, arena=arena)]
    assert ("new" in plan_eviction(records, arenas, START, Settings()).reason) == is_named


def rated(battles):
    figures = {"rating": 0, "low": 0, "high": 0, "group": "g", "wins": 0, "ties": 0, "mean_reply_length": 1}
    return {"people": Rating(**figures, battles=battles, run=1, run_battles=battles, position=battles)}


ON_IT = {"engine": engine_name("base"), "artifact": "base"}


@pytest.mark.parametrize(
    ("others", "voting", "expected"),
    [
        ([record("a", ratings=rated(99))], ["main"], "waits"),
        ([record("a", ratings=rated(99))], [], "a"),
        ([record("a"), record("b", minute=1, ratings=rated(100))], ["main"], "b"),
        ([record("a", shadow=True)], ["main"], "a"),
        ([record("a", **ON_IT), record("b", minute=1, **ON_IT)], [], "b"),
        ([record("a", **ON_IT), record("b", minute=100, **ON_IT)], [], "waits"),
        ([record("a", Status.INACTIVE, **ON_IT), record("b", pinned=True, **ON_IT)], [], "fails"),
        ([record("a", **ON_IT), record("b", Status.PENDING, stage=Stage.DEPLOY, artifact="base")], [], "waits"),
    ],
)
def test_an_engine_yields_only_when_all_on_it_have_had_their_chance(others, voting, expected):
    records = [record("best", champion=True), WAITING, *others]
    room = plan_eviction(records, only_main(), START + timedelta(hours=2), Settings(), voting)
    assert ("waits" if room is None else room.yielding.submission_id if room.yielding else "fails") == expected


def test_an_arena_is_getting_votes_until_a_lull():
    activity = VoteActivity()

    def voting(minute, battles):
        records = [record("a", ratings=rated(battles) if battles else {})]
        return activity.voting_arenas(records, START + timedelta(minutes=minute), lull=3600)

    assert [voting(*look) for look in [(0, 0), (1, 5), (60, 5), (61, 5), (62, 6)]] == [
        set(),
        {"main"},
        {"main"},
        set(),
        {"main"},
    ]


def test_slow_and_queued_work_is_not_stalled():
    started = {"stages": {Stage.QUANTIZE: StageTiming(started=START)}}
    records = [
        record("slow", Status.PENDING, **started),
        record("lost", Status.PENDING, **started),
        record("queued", Status.PENDING),
    ]
    watch = StallDetector()
    assert list(watch.stalled(records, 0, 10)) == []
    watch.record_heartbeat("quantize", "slow", 95)
    assert [one.submission_id for one, _ in watch.stalled(records, 100, 10)] == ["lost"]
    assert len(list(watch.stalled(records, 105, 10))) == 3


async def test_the_queue_drains_in_order(settings, tiny_model, tmp_path, monkeypatch):
    async def start_when_all_have_queued(*arguments):
        await queued.wait()
        return await wait_until_ready(*arguments)

    def has_outwaited_a_stall(record):
        return datetime.now(UTC) - datetime.fromisoformat(record["waiting"]["since"]) > timedelta(seconds=6)

    queued, wait_until_ready = asyncio.Event(), ProcessRuntime._wait_until_ready
    async with running(settings, max_served=2, challenger_timeout=0, stall_timeout=5, stress_requests=1) as yard:
        names = [await yard.submit(tiny_model)]
        await yard.until(names[0], lambda record: record["champion"])
        monkeypatch.setattr(ProcessRuntime, "_wait_until_ready", start_when_all_have_queued)
        for seed in (1, 2, 3):
            model = tiny.save(tmp_path / f"model-{seed}", tiny.model(seed=seed))
            names.append(await yard.submit(model, quantization_profile="none"))
            await yard.until_logged(names[-1], "Deploying started")
        await yard.until(names[3], lambda record: record["waiting"])
        await yard.until(names[2], has_outwaited_a_stall)
        queued.set()
        await yard.settled(names[3])
        records = [await yard.record(name) for name in names]
        await eventually(lambda: len(predictors()) == 2)
        assert "TILTYARD_MAX_SERVED is 2" in " ".join(await yard.log(names[2]))
        assert "Waiting for a place, with 1 ahead of it." in await yard.log(names[3])
    assert [record["status"] for record in records] == ["deployed", "torndown", "torndown", "deployed"]
    for old, new in zip(records[1:3], names[2:], strict=True):
        assert old["status_reason"].startswith(f"Retired to make room for {new}: it was still undecided")
    assert not any(record["reissues"] or record["waiting"] for record in records)
