"""Who takes the title and who stands in, as an app and an admin see it."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from tests.support.chat_users import app_of, going_on, question
from tests.support.commands import TILTYARD, environment, finished
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import ARENA, HELLO, running
from tests.support.waiting import eventually
from tiltyard.events import BattleSide, BattleVoted

TUNING = {"function_hosts": "127.0.0.1", "rating_interval": 0.02, "stress_requests": 1, "explore_share": 0.5}
DEFAULT_DELAY = {"promotion_delay": 3600}


@asynccontextmanager
async def duel(settings, endpoints, **changes):
    async with running(settings, ARENA, **TUNING | changes) as yard:
        yield await rivals_in(yard, endpoints)


@pytest.fixture(scope="module")
async def installation(shared_settings):
    async with running(shared_settings, ARENA, **TUNING) as yard:
        yield yard


@pytest.fixture
async def shared_duel(own_arena, endpoints):
    return await rivals_in(own_arena, endpoints)


async def rivals_in(yard, endpoints):
    [holder] = await endpoints.deploy(yard, "holder")
    await yard.until(holder, lambda record: record["champion"])
    return yard, holder, *await endpoints.deploy(yard, "rival")


async def versus(yard, name):
    return await yard.get(f"/models/{name}/versus/champion")


async def champion(yard):
    return (await yard.get(f"/arenas/{yard.arena}"))["champion"]


async def win(yard, name, text):
    await yard.votes_for(text, 23)
    await yard.until(name, lambda record: record["proposed"] or record["champion"])


async def test_a_burst_of_votes_only_proposes_and_the_displaced_champion_stands_in(settings, endpoints, tmp_path):
    async with duel(settings, endpoints, teardown_after=0, **DEFAULT_DELAY) as (yard, holder, rival):
        await win(yard, rival, "rival")
        assert (await champion(yard), (await yard.record(holder))["status"]) == (holder, "deployed")
        comparison = await versus(yard, rival)
        assert (comparison["decision"], comparison["held_back_by"]) == ("promote", [])
        assert "and takes the title at" in comparison["verdict"] and comparison["takes_title_at"]
        [proposal] = await yard.until_events("submission.proposed")
        assert proposal["promotion_delay"] == 3600

    async with running(settings, ARENA, **TUNING | DEFAULT_DELAY, teardown_after=0) as yard:
        assert (await versus(yard, rival))["takes_title_at"] == comparison["takes_title_at"], "a restart adds no time"
        await finished(TILTYARD, "arenas", "set", "main", "promotion_delay=0", env=environment(home=settings.home))
        displaced = await yard.until(holder, lambda record: record["status"] == "inactive")
        assert await champion(yard) == rival and displaced["stands_in_until"]
        await endpoints.deploy(yard, "newcomer")
        endpoints.behaviour["rival"] = 500
        assert await yard.champion_says() == "I am holder."
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_a_pause_that_is_shown_to_hold_the_title_holds_it(shared_duel, endpoints):
    yard, holder, rival = shared_duel
    await yard.post("/retirement/pause")
    await win(yard, rival, "rival")
    await endpoints.deploy(yard, "later")  # The policy has had many looks meanwhile.
    comparison = await versus(yard, rival)
    assert (await champion(yard), comparison["decision"]) == (holder, "propose")
    assert comparison["held_back_by"] == ["retirement is paused, and with it promotion"]
    await yard.post("/retirement/resume")
    await yard.until(rival, lambda record: record["champion"])


async def test_votes_that_are_noise_retire_the_challenger_even_if_it_leads(shared_duel):
    yard, holder, rival = shared_duel
    await yard.set_arena(margin=80)  # Only so that fewer votes will do.
    a, b = (BattleSide(submission_id=name, run=1, reply_length=1) for name in (holder, rival))
    for number, winner in enumerate("bbbbbbbbbb" + "ab" * 200):
        await yard.bus.emit(BattleVoted(battle_id=f"noise-{number}", a=a, b=b, winner=winner, arena=yard.arena))
    retired = await yard.until(rival, lambda record: record["status"] == "inactive")
    assert "it has only" in retired["status_reason"] and await champion(yard) == holder


async def test_one_name_for_everybody_is_not_promised_a_verdict(shared_duel):
    yard, _, rival = shared_duel
    for more, votes in ((5, 5), (35, 40)):
        await yard.votes_for("rival", more, voter="everybody")
        await yard.until(rival, lambda record, votes=votes: record["num_battles"] == votes)
        comparison = await versus(yard, rival)
        assert (comparison["battles_left"], comparison["days_left"]) == (None, None)
        assert "give each person a name of their own" in comparison["verdict"]


async def test_a_champion_that_is_redeployed_gets_its_title_back(shared_duel):
    yard, holder, _ = shared_duel
    await yard.act(holder, "redeploy")
    await yard.until(holder, lambda record: record["champion"] and record["run"] == 2)
    assert {change["submission_id"] for change in (await yard.get(f"/arenas/{yard.arena}"))["promotions"]} == {holder}


@pytest.mark.parametrize("failure", ["", 400])
async def test_a_challenger_that_never_answers_leaves_the_draw_and_is_last_in_line(shared_duel, endpoints, failure):
    yard, holder, rival = shared_duel
    async with app_of(yard) as app:

        def fail_people(request):
            return failure if "Question" in request["messages"][-1]["content"] else "I pass trials."

        endpoints.behaviour["rival"] = fail_people
        number = 0
        while (comparison := await versus(yard, rival))["in_draw"]:
            messages, number = question(), number + 1
            for _ in range(2):  # Everybody regenerates, which only the champion's replies can suffer.
                assert (await app.ask(messages, f"person-{number}")).model == holder
        assert comparison["sides"][0]["drawn"] <= 20 and comparison["wins"] == 0
        assert "is out of the draw, since it left" in comparison["verdict"]

        async def is_out():
            return list((await yard.get(f"/arenas/{yard.arena}/contest"))["traffic"]) == [holder]

        await eventually(is_out)
        refusal = await yard.http.post("/battles", json=HELLO)
        assert refusal.status_code == 409 and "out of the draw" in refusal.text
        [unrated] = await endpoints.deploy(yard, "unrated")
        await yard.act(holder, "deactivate")
        await yard.until(unrated, lambda record: record["champion"])


@pytest.mark.parametrize("refusing", [["rival"], ["rival", "holder"]])
async def test_side_by_side_a_challenger_cannot_win_on_the_chats_that_suit_it(shared_duel, endpoints, refusing):
    def answer(request):
        return 400 if "long" in request["messages"][-1]["content"] else f"I am {request['model']}."

    yard, holder, rival = shared_duel
    endpoints.behaviour = dict.fromkeys(refusing, answer)
    for number in range(23):
        await yard.http.post("/battles", json={"messages": [{"role": "user", "content": f"A long chat, {number}"}]})
        await yard.vote_for("rival")
    if holder_refuses_too := len(refusing) == 2:
        await yard.until(rival, lambda record: record["champion"])
    comparison = await yard.get(f"/models/{rival}/versus/{holder}")
    assert comparison["in_draw"] == holder_refuses_too == (await champion(yard) == rival)


async def test_a_challenger_that_drives_people_away_is_only_proposed(settings, endpoints, monkeypatch):
    async def visit():
        """Of the rival's replies, most end the chat. Half of the holder's are regenerated."""
        messages = question()
        user = messages[0]["content"]
        for _ in range(4):
            said = await app.ask(messages, user)
            first_replies[said.model] += 1
            if first_replies[said.model] % 3 and said.model == rival:
                return
            if first_replies[said.model] % 2 and said.model == holder:
                said = await app.ask(messages, user)
            messages = going_on(messages, said)

    monkeypatch.setattr("tiltyard_arena.conduct.FEWEST_SETTLED", 40)
    first_replies = Counter()
    # A reply settles at the end of the window for its vote, if that comes before 30 minutes.
    async with duel(settings, endpoints, vote_window=3) as (yard, holder, rival), app_of(yard) as app:
        while not (record := await yard.record(rival))["proposed"]:
            assert record["status"] == "deployed" and not record["champion"]
            await asyncio.gather(*(visit() for _ in range(5)))
        comparison = await versus(yard, rival)
        assert (comparison["decision"], comparison["in_draw"], await champion(yard)) == ("propose", False, holder)
        assert "ended the conversation" in comparison["verdict"]
        [proposal, *_] = await yard.until_events("submission.proposed")
        assert not proposal.get("promotion_delay") and "ended the conversation" in proposal["reason"]


async def test_with_a_floor_nobody_meets_a_model_that_has_no_score(settings, endpoints):
    async with running(settings, ARENA, **TUNING, ff_samples=10, ff_floor=0.5) as yard:  # No scorer runs.
        [unscored] = await endpoints.deploy(yard, "unscored")
        assert (await yard.get("/arenas/main/contest"))["held"] == [unscored]
        assert (await yard.http.post("/models/champion/chat", json=HELLO)).status_code == 503


async def test_an_arena_gets_no_floor_that_would_hold_every_model_for_ever(shared_duel):
    yard, *_ = shared_duel
    refusal = await yard.http.post(f"/arenas/{yard.arena}", json={"ff_floor": 0.5})
    assert refusal.status_code == 422 and "TILTYARD_FF_SAMPLES" in refusal.text
