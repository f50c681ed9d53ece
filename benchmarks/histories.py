"""A made-up history of a large installation: every submission is deployed and rated, and all but a few torn down."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tiltyard import ModelSubmission, Rating, Stage, events

LIVE = 100
START = datetime(2026, 1, 1, tzinfo=UTC)


def name_of(number: int) -> str:
    return f"team-m{number}_v1"


def _life_of(number: int, ends: bool) -> Iterator[events.EventData]:
    run = events.RunEvent(submission_id=name_of(number), run=1).same_run()
    model = events.ModelFacts(artifact="key", architecture="LlamaForCausalLM", num_parameters=10**9, size_bytes=10**9)
    submission = ModelSubmission(model_repo=f"team/m{number}")
    yield events.SubmissionRequested(request_id=f"s{number}", submission=submission)
    yield events.SubmissionAccepted(**run, request_id=f"s{number}", submission=submission)
    for stage, result in {
        Stage.QUANTIZE: events.ModelQuantized(**run, model=model),
        Stage.UPLOAD: events.ModelUploaded(**run, model=model),
        Stage.DEPLOY: events.ServiceReady(**run, name="m", device="cpu"),
        Stage.STRESS: events.StressPassed(**run, rounds=[]),
    }.items():
        yield from (
            events.StageStarted(**run, stage=stage),
            events.StageProgress(**run, stage=stage, message="Work."),
            result,
        )
    yield events.SubmissionDeployed(**run)
    elo = random.Random(number).gauss(1000, 60)
    counts = {
        "battles": 200,
        "wins": 100,
        "ties": 0,
        "mean_reply_length": 90,
        "run": 1,
        "run_battles": 200,
        "position": 1,
    }
    rating = Rating.model_validate({"rating": elo, "low": elo - 40, "high": elo + 40, "group": "g"} | counts)
    yield events.Rated(submission_id=name_of(number), kind="people", rating=rating)
    if ends:
        yield events.ActionRequested(**run, request_id=f"t{number}", action="teardown")
        yield events.SubmissionTorndown(**run, reason="Asked for by admin.")


def _stamped(data: events.EventData, number: int) -> events.Event[events.EventData]:
    return events.new_event(data, "benchmark", time=START + timedelta(seconds=number))


def life_cycle(submissions: int) -> Iterator[events.Event[events.EventData]]:
    for number in range(submissions):
        yield from (_stamped(data, number) for data in _life_of(number, number < submissions - LIVE))


def votes(submissions: int, count: int) -> Iterator[events.Event[events.EventData]]:
    """Among the ten that were newest at the time, by 50,000 voters."""
    chance = random.Random(2026)
    for number in range(count):
        first = number * (submissions - 10) // count
        a, b = (
            events.BattleSide(submission_id=name_of(first + n), run=1, reply_length=90)
            for n in chance.sample(range(10), 2)
        )
        about = {"battle_id": f"{chance.getrandbits(128):032x}", "voter": f"{chance.randrange(50_000):032x}"}
        yield _stamped(events.BattleVoted(a=a, b=b, winner=chance.choice(["a", "b", "tie"]), **about), number)
