"""Who may vote on a battle, and as whom the vote counts."""

import asyncio

from tests.support.installation import HELLO, arena, bodies
from tiltyard_bus.bus_secrets import salted_digest, voter_salt
from tiltyard_bus.streams import VOTES
from tiltyard_cli.operations.void_votes import VoteFilter, find_votes


async def key_of(yard, name, **terms):
    made = await yard.post("/keys", {"name": name, "role": "app", **terms})
    return {"Authorization": f"Bearer {made['key']}"}


async def vote_for_b(yard, headers=None, voter=None):
    battle = await yard.post("/battles", HELLO, headers=headers)
    winner = "a" if battle["replies"]["a"] == "I am b." else "b"
    await yard.post(f"/battles/{battle['battle_id']}/vote", {"winner": winner, "voter": voter}, headers=headers)


async def weighed_losses(yard, name, rival, battles):
    record = await yard.until(name, lambda record: record["num_battles"] == battles)
    return record["ratings"]["people"]["rivals"][rival]["losses"]


async def test_a_battle_takes_one_vote_from_the_app_that_opened_it(on_each_database, endpoints):
    async def open_battle():
        return (await yard.post("/battles", HELLO, headers=shop))["battle_id"]

    def vote(battle_id, headers, winner="a"):
        return yard.http.post(f"/battles/{battle_id}/vote", json={"winner": winner}, headers=headers)

    async with arena(on_each_database, endpoints) as (yard, (a, _)):
        shop, other = await key_of(yard, "shop"), await key_of(yard, "other")
        first, second, third = [await open_battle() for _ in range(3)]
        refused = await vote(first, other)
        assert (refused.status_code, "Another app opened" in refused.text) == (403, True)

        once = shop | {"Idempotency-Key": "once"}
        repeats = [*await asyncio.gather(vote(first, once), vote(first, once)), await vote(first, once)]
        assert {(repeat.status_code, repeat.text) for repeat in repeats} == {(200, repeats[0].text)}
        assert [(await vote(first, shop)).status_code, (await vote(first, once, "b")).status_code] == [409, 409]

        assert (await vote(second, await key_of(yard, "shop-2", owner="shop"))).is_success
        assert (await vote(third, None)).is_success, "an admin may"
        admins = (await yard.post("/battles", HELLO))["battle_id"]
        assert (await vote(admins, other)).is_success
        await yard.until(a, lambda record: record["num_battles"] == 4)
        assert len(await bodies(yard.bus, "battle.voted", VOTES)) == 4


async def test_a_voter_is_capped_under_a_salted_digest(on_each_database, endpoints):
    async with arena(on_each_database, endpoints, voter_cap=2) as (yard, (a, b)):
        for _ in range(3):
            await vote_for_b(yard, voter=18)
        assert await weighed_losses(yard, a, b, battles=3) == 2

        salt = await voter_salt(yard.bus)
        found = await find_votes(yard.bus, VoteFilter(voter="18"))
        assert [vote.voter for vote, _ in found] == [salted_digest("18", salt)] * 3
        assert salt not in str(await bodies(yard.bus, "battle.voted", VOTES))


async def test_only_an_app_that_is_not_held_to_one_voter_can_retire_the_champion(settings, endpoints):
    async with arena(settings, endpoints) as (yard, (a, b)):
        assert (await yard.http.post("/keys", json={"name": "ann", "one_voter": True})).status_code == 422
        tester = await key_of(yard, "tester", one_voter=True)
        for number in range(30):
            await vote_for_b(yard, tester, voter=f"invented {number}" if number % 2 else None)
        assert await weighed_losses(yard, a, b, battles=30) == 20
        assert (await yard.record(a))["champion"]

        shop = await key_of(yard, "shop")  # Each of its unnamed conversations is a voter.
        await yard.post("/retirement/pause")
        for _ in range(21):
            await yard.vote_for("I am b", headers=shop)
        assert await weighed_losses(yard, a, b, battles=51) == 41
        await yard.post("/retirement/resume")
        await yard.until(a, lambda record: record["status"] == "inactive")
