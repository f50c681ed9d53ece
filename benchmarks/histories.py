"""A made-up history of a large installation: every submission is deployed and rated, and all but a few torn down."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tiltyard import ModelSubmission, Rating, Stage, events
from tiltyard.states import ModelFacts

LIVE = 100
START = datetime(2026, 1, 1, tzinfo=UTC)


def name_of(number: int) -> str:
    return f"team-m{number}_v1"


def _submission_events(number: int, ends: bool) -> Iterator[events.EventData]:
    run = events.RunEvent(submission_id=name_of(number), run=1).same_run()
    model = ModelFacts(artifact="key", architecture="LlamaForCausalLM", num_parameters=10**9, size_bytes=10**9)
    submission = ModelSubmission(model_repo=f"team/m{number}")
    yield events.SubmissionRequested(request_id=f"s{number}", submission=submission)
    yield events.SubmissionAccepted(**run, request_id=f"s{number}", submission=submission)
    results = {
        Stage.QUANTIZE: events.ModelQuantized(**run, model=model),
        Stage.UPLOAD: events.ModelUploaded(**run, model=model),
        Stage.DEPLOY: events.ServiceReady(**run, name="m", device="cpu"),
        Stage.STRESS: events.StressPassed(**run, rounds=[]),
    }
    for stage, result in results.items():
        yield events.StageStarted(**run, stage=stage)
        yield events.StageProgress(**run, stage=stage, message="Work.")
        yield result
    yield events.SubmissionDeployed(**run)
    yield events.Rated(submission_id=name_of(number), kind="people", rating=_rating(number))
    if ends:
        yield events.ActionRequested(**run, request_id=f"t{number}", action="teardown")
        yield events.SubmissionTorndown(**run, reason="Asked for by admin.")


def _rating(number: int) -> Rating:
    elo = random.Random(number).gauss(1000, 60)
    return Rating(
        rating=elo,
        low=elo - 40,
        high=elo + 40,
        group="g",
        battles=200,
        wins=100,
        ties=0,
        mean_reply_length=90,
        run=1,
        run_battles=200,
        position=1,
    )


def _event_at(data: events.EventData, number: int) -> events.Event[events.EventData]:
    return events.new_event(data, "benchmark", time=START + timedelta(seconds=number))


def life_cycle(submissions: int) -> Iterator[events.Event[events.EventData]]:
    yield _event_at(events.Configured(), 0)
    for number in range(submissions):
        yield from (_event_at(data, number) for data in _submission_events(number, number < submissions - LIVE))


def votes(submissions: int, count: int) -> Iterator[events.Event[events.EventData]]:
    """Yield votes by 50,000 voters, each between two of the ten submissions that were newest at the time."""
    rng = random.Random(2026)
    for number in range(count):
        first = number * (submissions - 10) // count
        a, b = (
            events.BattleSide(submission_id=name_of(first + n), run=1, reply_length=90)
            for n in rng.sample(range(10), 2)
        )
        battle_id = f"{rng.getrandbits(128):032x}"
        voter = f"{rng.randrange(50_000):032x}"
        vote = events.BattleVoted(battle_id=battle_id, a=a, b=b, winner=rng.choice(["a", "b", "tie"]), voter=voter)
        yield _event_at(vote, number)
