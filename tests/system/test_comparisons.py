"""How far two models are from a verdict, and ratings beside the champion's and without the effect of length."""

import csv
import io
import json
import random

import pytest

from tests.support.commands import TILTYARD, environment, finished
from tests.support.installation import arena
from tests.support.waiting import eventually
from tiltyard.events import BattleSide, BattleVoided, BattleVoted


def vote(number, a, b, winner, lengths=(10, 10), **fields):
    sides = [BattleSide(submission_id=name, run=1, reply_length=n) for name, n in zip((a, b), lengths, strict=True)]
    return BattleVoted(battle_id=f"battle-{number}", a=sides[0], b=sides[1], winner=winner, **fields)


async def test_a_comparison_says_what_holds_a_verdict_back(on_each_database, endpoints):
    async def comparison_at(votes):
        await yard.until(challenger, lambda record: record["num_battles"] == votes)
        return await yard.get(f"/models/{challenger}/versus/champion")

    async with arena(on_each_database, endpoints) as (yard, (champion, challenger)):
        await yard.until(champion, lambda record: record["champion"])
        empty = await comparison_at(0)
        assert (empty["difference"], empty["battles_left"], "no votes" in empty["verdict"]) == (None, None, True)

        await yard.post("/arenas/main", {"promotion": "manual"})
        await yard.post("/retirement/pause")
        await yard.votes_for("I am b", 40, voter="fan")
        capped = await comparison_at(40)
        assert (capped["wins"], capped["wins_cast"], capped["decided"]) == (20, 40, False)
        assert capped["low"] < capped["difference"] < capped["high"] and 1 < capped["evidence"] < capped["needed"]
        assert "40 of the 40 votes are from voters who have reached the cap" in capped["verdict"]
        assert "promotion is manual" in capped["held_back_by"]
        await yard.vote_for("I am b")
        joined = await comparison_at(41)
        assert joined["battles_left"] > 0 and joined["days_left"] > 0
        await yard.votes_for("I am b", 9)
        decided = await comparison_at(50)
        assert (decided["decided"], decided["battles_left"]) == (True, 0)
        assert decided["verdict"].startswith(f"{challenger} is better than {champion}, by 30 wins to 0, but")
        mirrored = await yard.get(f"/models/champion/versus/{challenger}")
        assert (mirrored["losses"], mirrored["high"]) == (30, pytest.approx(-decided["low"]))
        assert (await yard.http.get(f"/models/{champion}/versus/champion")).status_code == 409


async def test_a_comparison_promises_nothing_that_the_policy_will_not_do(settings, endpoints):
    async with arena(settings, endpoints) as (yard, (champion, challenger)):
        await yard.until(champion, lambda record: record["champion"])
        await yard.act(challenger, "redeploy")
        await yard.settled(challenger)
        second_run = BattleSide(submission_id=challenger, run=2, reply_length=1)
        for number in range(100):
            await yard.bus.emit(vote(number, champion, challenger, "a"))
        for number in range(100, 130):
            await yard.bus.emit(vote(number, champion, challenger, "b").model_copy(update={"b": second_run}))
        for name in (champion, challenger):
            await yard.until(name, lambda record: record["num_battles"] == 130)
        comparison = await yard.get(f"/models/{challenger}/versus/champion")
        assert comparison["decided"] and "is still rated higher" in comparison["verdict"]

        [leaving] = await endpoints.deploy(yard, "leaving")
        await yard.bus.emit(vote(200, champion, leaving, "a"))
        await yard.until(leaving, lambda record: record["num_battles"])
        await yard.act(leaving, "deactivate")
        left = await yard.get(f"/models/{leaving}/versus/champion")
        assert (left["battles_left"], left["held_back_by"]) == (None, [f"{leaving} is inactive"])


async def test_the_control_for_length_finds_the_better_model_behind_a_wordy_one(settings, endpoints, tmp_path):
    async def board(*options):
        result = await finished(TILTYARD, "leaderboard", "--csv", *options, env=environment(home=settings.home))
        return {row["submission_id"]: row for row in csv.DictReader(io.StringIO(result.out))}

    async with arena(settings, endpoints, retirement_dry_run=True) as (yard, (better, wordy)):
        await yard.post("/arenas/main", {"promotion": "manual"})
        await yard.until(better, lambda record: record["champion"])
        rng, votes = random.Random(0), []
        for number in range(600):
            lengths = (rng.randrange(50, 400), rng.randrange(50, 900))
            is_much_longer = lengths[1] > 1.5 * lengths[0]
            votes.append(
                vote(number, better, wordy, "b" if rng.random() < (0.95 if is_much_longer else 0.2) else "a", lengths)
            )
        ignored = [vote(600 + number, better, wordy, "b", (300, 0), signal="down") for number in range(50)]
        spam = [vote(700 + number, better, wordy, "b") for number in range(50)]
        for event in (*votes, *ignored, *spam, *(BattleVoided(vote=cast) for cast in spam)):
            await yard.bus.emit(event)

        async def is_counted():
            return all([(await yard.record(name))["num_battles"] == 650 for name in (better, wordy)])

        await yard.bus.emit(vote(800, better, wordy, "tie", kind="judge"))
        await yard.until(better, lambda record: "judge" in record["ratings"])
        await eventually(is_counted)
        plain, controlled = await board(), await board("--control", "length")
        assert (list(plain), list(controlled)) == ([wordy, better], [better, wordy])
        for rows in (plain, controlled):
            gap = float(rows[wordy]["rating"]) - float(rows[better]["rating"])
            low, difference, high = (float(rows[wordy][f"versus_champion{end}"]) for end in ("_low", "", "_high"))
            assert low < difference < high and difference == round(gap) and rows[better]["versus_champion"] == ""
        assert (plain[wordy]["battles"], controlled[wordy]["battles"]) == ("650", "600")
        assert (await yard.record(wordy))["celo_rating"] > 1000, "it is only shown"

    lines = [f"{better};{wordy};{cast.winner};{cast.a.reply_length};{cast.b.reply_length},0" for cast in votes]
    (tmp_path / "votes.csv").write_text(
        "\r\n".join(["Left;Right;Winner;Left length;RIGHT_LENGTH", *lines]), "utf-8-sig"
    )
    rated = json.loads((await finished(TILTYARD, "rate", tmp_path / "votes.csv", "--control=length", "--json")).out)
    assert rated[wordy]["rating"] == pytest.approx(float(controlled[wordy]["rating"]), abs=0.01)
