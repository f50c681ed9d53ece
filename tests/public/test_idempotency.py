"""The Python client's requests take effect once, whatever becomes of their answers."""

import asyncio
import sys

import httpx
import pytest
from tenacity import wait_none

from tests.support.commands import TILTYARD, environment, finished
from tests.support.installation import CONTROL, HELLO, arena, running
from tiltyard import ApiError, Client, TiltyardError, idempotency

MODEL = {"model_repo": "a/b"}
BURST = """
import sys
from concurrent.futures import ThreadPoolExecutor

from tiltyard import Client

with Client(*sys.argv[1:]) as client, ThreadPoolExecutor(300) as threads:
    print(*threads.map(client.submit, [{"model_repo": "a/b"}] * 300))
"""


async def test_a_burst_of_300_submissions_makes_300_even_if_some_are_answered_late(settings):
    async with running(settings, CONTROL, answer_timeout=2) as yard:
        burst = await finished(sys.executable, "-c", BURST, yard.connection.url, yard.connection.api_key)
        assert burst.status == 0, burst.err
        names = burst.out.split()
        assert sorted(names) == sorted(await yard.get("/models/")) and len(names) == 300


async def test_an_answer_that_is_lost_on_its_way_changes_nothing(settings, endpoints, monkeypatch):
    def lose_each_first_answer(http, request, **options):
        response = send(http, request, **options)
        key = request.headers.get("Idempotency-Key")
        if key and key not in lost:
            lost.add(key)
            raise httpx.ReadError("The connection was reset")
        return response

    def use():
        with Client(yard.connection.url, yard.connection.api_key) as client:
            sides = client.vote(client.battle(HELLO).battle_id, "a")
            assert {sides.a, sides.b} == {a, b}
            assert client.act(client.submit(MODEL), "teardown").status == "torndown"
            assert client.act("a-b_v1", "redeploy").run == 2
            return client.submit(MODEL, idempotency_key="mine")

    lost, send = set(), httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lose_each_first_answer)
    monkeypatch.setattr(idempotency, "_PAUSES", wait_none())
    async with arena(settings, endpoints) as (yard, (a, b)):
        assert (await asyncio.to_thread(use), len(lost)) == ("a-b_v2", 5)
        again = await finished(
            TILTYARD, "submit", "a/b", "--idempotency-key", "mine", env=environment(home=settings.home)
        )
        assert again.out == "a-b_v2\n", again.err
        assert list(await yard.get("/models/")) == [a, b, "a-b_v1", "a-b_v2"]


@pytest.fixture
def outcomes(monkeypatch):
    """What the next requests meet, in order: a status, or an error of the connection."""

    def send(_, request, **__):
        outcome = remaining.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return httpx.Response(outcome, json={"submission_id": "a-b_v1", "detail": f"Status {outcome}."})

    remaining = []
    monkeypatch.setattr(httpx.Client, "send", send)
    monkeypatch.setattr(idempotency, "_PAUSES", wait_none())
    return remaining


@pytest.mark.parametrize("first", [httpx.ConnectError("refused"), 429, 409, 422, 500])
def test_a_request_that_is_turned_away_fails_at_once(outcomes, first):
    outcomes += [first, 200]
    with Client("http://gateway.invalid", "key") as client, pytest.raises(TiltyardError):
        client.submit(MODEL)
    assert outcomes == [200]


def test_a_request_that_may_have_arrived_outlasts_a_restart_and_a_spent_rate(outcomes):
    outcomes += [503, httpx.ConnectError("refused"), 502, 429, 200]
    with Client("http://gateway.invalid", "key") as client:
        assert client.submit(MODEL) == "a-b_v1"


def test_giving_up_names_the_key_and_a_bad_key_is_explained(outcomes):
    outcomes.append(503)
    with Client("http://gateway.invalid", "key", retry_for=0) as client:
        with pytest.raises(ApiError, match=r"may still take effect.*idempotency key mine") as caught:
            client.submit(MODEL, idempotency_key="mine")
        assert caught.value.status == 503
        with pytest.raises(TiltyardError, match="ASCII"):
            client.submit(MODEL, idempotency_key="clé\n")
