"""Three real NATS nodes, of which each in turn is killed."""

import asyncio
from contextlib import suppress

import pytest
from pydantic import SecretStr

from tests.support import servers
from tests.support.installation import ARENA, HELLO, bodies, running
from tests.support.waiting import eventually
from tiltyard import Client, FunctionSubmission
from tiltyard.errors import TransientError
from tiltyard_bus.connection import nats_errors
from tiltyard_bus.replicas import nodes_behind, our_streams
from tiltyard_bus.streams import VOTES
from tiltyard_cli.operations.doctor import _run_check

VOTES_IN_EACH_OUTAGE = 10


async def through_elections(ask, timeout=120):
    async def answered():
        with suppress(TransientError), nats_errors():
            return await ask()

    return await eventually(answered, timeout)


async def bring_back(server, is_whole):
    """Now and then a restarted node of NATS 2.10 joins the cluster but none of its streams. It is restarted again."""
    await asyncio.to_thread(server.start)
    try:
        await through_elections(is_whole, timeout=30)
    except AssertionError:
        await asyncio.to_thread(server.kill)
        await asyncio.to_thread(server.start)
        await through_elections(is_whole)


@pytest.mark.e2e
async def test_submissions_and_votes_go_on_while_any_node_is_down(settings, nats_program, endpoints, tmp_path):
    with servers.nats_cluster(nats_program, tmp_path) as (nodes, urls):
        one_copy = {"nats_url": SecretStr(urls), "function_hosts": "127.0.0.1", "retirement_dry_run": True}
        settings = settings.model_copy(update=one_copy | {"ack_wait": 5})
        async with running(settings, ARENA) as yard:
            names = await endpoints.deploy(yard, "first", "second")
        assert "Set TILTYARD_NATS_REPLICAS to 3" in (await _run_check("replicas", settings)).detail
        settings = settings.model_copy(update={"nats_replicas": 3})
        assert (await _run_check("replicas", settings)).state == "failed"

        async with running(settings, ARENA) as yard:

            async def is_whole():
                return not any(map(nodes_behind, (await our_streams(yard.bus.nats)).values()))

            async def vote():
                battle = await yard.http.post("/battles", json=HELLO)
                if battle.is_success:
                    await yard.post(f"/battles/{battle.json()['battle_id']}/vote", {"winner": "tie"})
                return battle.is_success

            async def counted():
                return sum([(await yard.record(name))["num_battles"] for name in names])

            await through_elections(is_whole)
            await _run_check("bus", settings)  # It makes a bucket.
            await through_elections(is_whole)
            assert (
                await _run_check("replicas", settings)
            ).detail == "Every stream and bucket is kept on 3 of NATS's nodes."
            for outages, (node, server) in enumerate(nodes.items(), 1):
                server.process.kill()
                for _ in range(VOTES_IN_EACH_OUTAGE):
                    assert await vote()
                with Client(yard.connection.url, yard.connection.api_key) as client:
                    submission = FunctionSubmission(url=endpoints.url, model=f"without-{node}")
                    names.append(await asyncio.to_thread(client.submit, submission))
                await yard.settled(names[-1])

                async def has_every_vote(expected=2 * VOTES_IN_EACH_OUTAGE * outages):
                    return await counted() == expected

                await eventually(has_every_vote)
                await bring_back(server, is_whole)

            votes = await through_elections(lambda: bodies(yard.bus, "battle.voted", VOTES))
            accepted = await through_elections(lambda: yard.events("submission.accepted"))
        assert len({vote["id"] for vote in votes}) == len(nodes) * VOTES_IN_EACH_OUTAGE
        assert {event["submission_id"] for event in accepted} == set(names)
