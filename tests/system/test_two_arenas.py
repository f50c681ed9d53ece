"""Two products on one installation. The models are functions on a loopback endpoint."""

import asyncio
import json
import re

import httpx
import pytest

from tests.support.commands import TILTYARD, environment, finished
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import ARENA, HELLO, TUNING, bodies, running
from tiltyard_bus.streams import VOTES

SUPPORT = {"arena": "support"}


async def two_arenas(yard, endpoints, **settings):
    await yard.post("/arenas/support", settings)
    main = await endpoints.deploy(yard, "main-old", "main-new")
    support = await endpoints.deploy(yard, "support-old", "support-new", **SUPPORT)
    for arena, (first, _) in {"main": main, "support": support}.items():
        await yard.until(first, lambda record: record["champion"])
        assert (await yard.get(f"/arenas/{arena}"))["champion"] == first
    return main, support


@pytest.fixture
async def yard(settings):
    async with running(settings, ARENA, **TUNING) as started:
        yield started


async def test_no_battle_vote_rating_or_export_crosses(on_each_database, endpoints, tmp_path):
    async def vote(favourite, **options):
        return await asyncio.gather(*(yard.vote_for(favourite, f"person {number}", **options) for number in range(40)))

    async with running(on_each_database, ARENA, **TUNING) as yard:
        main, support = await two_arenas(yard, endpoints, keep_best=2)
        await yard.post("/retirement/pause")
        app = await yard.key("support-app", "app", **SUPPORT)
        in_main, in_support = await asyncio.gather(vote("main-old"), vote("support-new", headers=app))
        assert {name for sides in in_main for name in sides.values()} == set(main)
        assert {name for sides in in_support for name in sides.values()} == set(support)
        for name in (*main, *support):
            await yard.until(name, lambda record: record["num_battles"] == 40)
        await yard.until(support[1], lambda record: record["champion"])

        assert await yard.champion_says() == "I am main-old."
        assert await yard.champion_says(headers=app) == await yard.champion_says(params=SUPPORT) == "I am support-new."
        completion = {"model": "support/champion", "messages": [{"role": "user", "content": "Hi"}]}
        assert (await yard.post("/v1/chat/completions", completion))["model"] == support[1]
        assert list(await yard.get("/leaderboard")) == main
        assert list(await yard.get("/leaderboard", params=SUPPORT)) == support[::-1]
        for params, winner in [({}, "I am main-old."), (SUPPORT, "I am support-new.")]:
            preferences = (await yard.get("/preferences", params=params))["preferences"]
            assert [preference["chosen"][0]["content"] for preference in preferences] == [winner] * 40
        for vote in await bodies(yard.bus, "battle.voted", VOTES):
            assert vote["data"].get("arena", "main") in vote["data"]["a"]["submission_id"]

        # A pause and `keep_best` are each arena's own.
        await yard.post("/arenas/support", {"keep_best": None})
        await yard.until(support[0], lambda record: record["status"] == "inactive")
        assert (await yard.record(main[1]))["status"] == "deployed"

        await assert_replay_equals_database(yard, on_each_database, tmp_path / "replay")


async def test_a_key_that_is_held_to_an_arena_reaches_no_other(yard, endpoints):
    (main, _), (support, _) = await two_arenas(yard, endpoints)
    admin, app = await yard.key("lead", "admin", **SUPPORT), await yard.key("app", "app", **SUPPORT)
    await yard.key("elsewhere", "app")
    battle = await yard.post("/battles", HELLO)
    function = {"url": endpoints.url, "model": "m"}
    completion = {"messages": [{"role": "user", "content": "Hi"}]}
    requests = [
        ("POST", f"/models/{main}/chat", HELLO),
        ("POST", "/models/champion/chat?arena=main", HELLO),
        ("POST", "/v1/chat/completions", completion | {"model": main}),
        ("POST", "/v1/chat/completions", completion | {"model": "main/champion"}),
        ("POST", "/battles?arena=main", HELLO),
        ("POST", f"/battles/{battle['battle_id']}/vote", {"winner": "a"}),
        ("GET", f"/models/{main}", None),
        ("GET", f"/models/{main}/ratings", None),
        ("GET", "/leaderboard?arena=main", None),
        ("GET", "/preferences?arena=main", None),
        ("GET", "/arenas/main", None),
        ("GET", "/events", None),
        ("GET", "/events/feed", None),
        ("POST", "/arenas/main", {"promotion": "manual"}),
        ("POST", "/arenas/another", {}),
        ("POST", "/arenas/main/rollback", {}),
        ("POST", "/retirement/pause?arena=main", None),
        ("POST", f"/models/{main}/promote", None),
        ("POST", f"/models/{main}/teardown", None),
        ("POST", "/models/submit_function", function | {"arena": "main"}),
        ("POST", f"/models/submit_function?replaces={main}", function),
        ("POST", "/models/submit_blend", {"submissions": [support, main]}),
        ("POST", "/keys", {"name": "wider", "role": "admin", "arena": "main"}),
        ("POST", "/keys/elsewhere/revoke", None),
        ("POST", "/keys", {"name": "in-their-name", "owner": "elsewhere"}),
    ]
    for headers in (admin, app):
        for method, path, body in requests:
            response = await yard.http.request(method, path, json=body, headers=headers)
            assert response.status_code in (403, 404), (path, response.text)

    ticket = await yard.post("/sign-in/tickets", headers=admin)
    async with httpx.AsyncClient(base_url=yard.connection.url, trust_env=False) as browser:
        followed = await browser.get("/sign-in", params=ticket)
        csrf = {"Tiltyard-Csrf": followed.headers["location"].removeprefix("/#csrf=")}
        assert [(await browser.get(f"/arenas/{name}", headers=csrf)).status_code for name in ("support", "main")] == [
            200,
            403,
        ]

    assert all("support" in name for name in await yard.get("/models/", headers=admin))
    assert all("main" not in card["id"] for card in (await yard.get("/v1/models", headers=app))["data"])
    assert [arena["name"] for arena in await yard.get("/arenas", headers=admin)] == ["support"]
    assert [key["name"] for key in await yard.get("/keys", headers=admin)] == ["app", "lead"]
    assert (await yard.post("/keys", {"name": "made", "role": "admin"}, headers=admin))["arena"] == "support"
    submitted = await yard.post("/models/submit_function", function, headers=admin)
    assert (await yard.record(submitted["submission_id"]))["arena"] == "support"


async def test_a_replacement_a_blend_and_a_rival_are_of_the_same_arena(yard, endpoints):
    async def refusal(path, body):
        response = await yard.http.post(path, json=body)
        assert response.status_code in (404, 409, 422), response.text
        return response.json()["detail"]

    (main, _), support = await two_arenas(yard, endpoints)
    function = {"url": endpoints.url, "model": "m"}
    assert "did you mean 'support'" in await refusal("/models/submit_function", function | {"arena": "suport"})
    assert "did you mean 'support'" in await refusal("/battles?arena=suport", HELLO)
    assert "is in the arena main" in await refusal(f"/models/submit_function?replaces={main}", function | SUPPORT)
    assert "is in the arena main" in await refusal("/models/submit_blend", {"submissions": [support[0], main]})
    assert f"support has no {main}" in await refusal(f"/models/{support[0]}/evaluate", {"against": main})
    assert "is in the arena main" in await refusal(f"/models/{main}/promote?arena=support", None)
    blend = await yard.post("/models/submit_blend", {"submissions": support})
    assert (await yard.record(blend["submission_id"]))["arena"] == "support"


async def test_the_command_line_makes_an_arena_and_tells_its_models_apart(yard, endpoints, settings, tmp_path):
    async def tiltyard(*arguments, status=0):
        result = await finished(TILTYARD, *arguments, env=environment(home=settings.home))
        assert result.status == status, result.err
        return result.err if status else result.out

    assert re.search(r"voter_cap +200 *\n", await tiltyard("arenas", "set", "support", "Voter-Cap=200"))
    assert "did you mean 'promotion'" in await tiltyard("arenas", "set", "support", "promotoin=manual", status=1)
    (tmp_path / "bot.json").write_text(json.dumps({"url": endpoints.url, "model": "bot"}))
    plain = (await tiltyard("submit", tmp_path / "bot.json", "--arena", "support")).strip()
    warm = (await tiltyard("resubmit", plain, "--shadow", "--set=temperature=1.2", "--set=model_name=Warm")).strip()
    await yard.settled(warm)
    await yard.until(plain, lambda record: record["champion"])

    listed = await tiltyard("list")
    assert re.search(rf"{plain} +deployed, champion +support +temperature=1.0", listed)
    assert re.search(rf"{warm} +deployed, shadow +support +Warm +temperature=1.2", listed)
    assert f"{warm} (shadow; Warm, temperature=1.2)" in await tiltyard("leaderboard", "--arena", "support")
    assert await tiltyard("chat", "support/champion", "Hi") == "Bot: I am bot.\n"
    assert re.search(rf"support +{plain} +auto +voter_cap=200", await tiltyard("arenas", "list"))
