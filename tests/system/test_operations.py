"""The operator's commands, on an installation with a history."""

import json
import re
from functools import partial

import httpx
import pytest
from pydantic import SecretStr

from tests.support.commands import ROOT, TILTYARD, environment, finished, in_background
from tests.support.databases import contents
from tests.support.installation import ARENA, CONTROL, HELLO, arena, running, stored
from tests.support.waiting import eventually
from tiltyard.errors import PermanentError
from tiltyard.events import BattleSide, BattleVoted, StageProgress
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.operations.replay import from_file, from_stream, replay, target_settings


@pytest.fixture
def tiltyard(settings):
    async def run(*arguments, **variables):
        return await finished(TILTYARD, *arguments, env=environment(home=settings.home, **variables))

    return run


async def vote(yard, winner, loser, voters, key="app"):
    for voter in voters:
        sides = {
            side: BattleSide(submission_id=name, run=1, reply_length=5) for side, name in (("a", winner), ("b", loser))
        }
        await yard.bus.emit(BattleVoted(battle_id=f"{key}{voter}", winner="a", voter=str(voter), key=key, **sides))


async def test_a_replay_gives_the_same_books_and_a_home_that_works(
    settings, endpoints, tiltyard, tmp_path, postgres_url
):
    async with arena(settings, endpoints, rank_after=2) as (yard, (a, b)):
        for body in (b'{"model_repo": "bare/one"}', b"\xff junk"):
            await yard.bus.jetstream.publish("submission.requested", body)
        await vote(yard, a, b, range(5))
        for name in (a, b):
            await yard.until(name, lambda record: record["num_battles"] == 5)
        await yard.act(b, "teardown")
        await yard.until_events("submission.torndown")
        before, live, board = await stored(yard.bus), await contents(settings), await yard.get("/leaderboard")
        await replay(from_stream(yard.bus), in_postgres := target_settings(postgres_url, settings))
        export = (await tiltyard("events", "export")).out
        some = await tiltyard("events", "export", "--submission", a, "--type", "battle.*,*.deployed", "--since", "1h")
        assert await stored(yard.bus) == before, "a replay has no side effects"
    assert [json.loads(line)["type"] for line in some.out.splitlines()] == [
        "submission.deployed",
        *["battle.voted"] * 5,
    ]

    (file := tmp_path / "events.jsonl").write_text(export.replace("\n", "\r\n\r\n"), "utf-16")
    assert "cannot restore: keys" in (await tiltyard("events", "replay", file, "--into", tmp_path / "new")).out
    new = target_settings(str(tmp_path / "new"), settings)
    assert await contents(new) == await contents(in_postgres) == live
    with pytest.raises(PermanentError, match="has data already"):
        await replay(from_file(file), new)
    lines, other = export.splitlines(keepends=True), target_settings(str(tmp_path / "other"), settings)
    for cut in (lines[1:], lines[:-1], lines[:-5], lines[:3] + lines[4:], [export[:-9]]):
        file.write_text("".join(cut))
        with pytest.raises(PermanentError, match="truncated"):
            await replay(from_file(file), other)
    assert (await contents(other))["records"] == []

    async with running(new, [*CONTROL, "rater"], rank_after=2, rating_interval=0.02) as yard:  # Its stream is new.
        assert await yard.get("/leaderboard") == board
        await vote(yard, a, b, range(3, 8))
        await yard.until(a, lambda record: record["num_battles"] == 8)
        assert await yard.submit("bare/one") == "bare-one_v2"
        with pytest.raises(PermanentError, match="was lost before"):
            await replay(from_stream(yard.bus), other)


async def test_a_spammers_votes_are_voided_and_the_ratings_rebuilt(on_each_database, endpoints, tiltyard):
    url = on_each_database.database_url
    rebuild = partial(tiltyard, "ratings", "rebuild", database_url=url.get_secret_value() if url else "")
    async with arena(on_each_database, endpoints) as (yard, (a, b)):
        [c] = await endpoints.deploy(yard, "c")
        await vote(yard, a, c, range(4))
        honest = (await yard.until(a, lambda record: record["num_battles"] == 4))["celo_rating"]
        await vote(yard, a, b, range(40), key="spam")
        await yard.until(b, lambda record: record["status"] == "inactive" and record["num_battles"] == 40)
        report = json.loads((await tiltyard("votes", "void", "--key", "spam", "--json")).out)
        assert (report["voided"], [one["submission_id"] for one in report["retirements"]]) == (40, [b])
        await yard.until(b, lambda record: record["ratings"] == {})
        await yard.until(a, lambda record: (record["num_battles"], record["celo_rating"]) == (4, honest))
        assert "Voided 1 votes" in (await tiltyard("votes", "void", "--voter", "3", "--since", "1d")).out
        old = (await yard.until(a, lambda record: record["num_battles"] == 3))["ratings"]["people"]
        counts = (await contents(on_each_database))["pairs"]

        rebuilt = await rebuild()
        assert rebuilt.status == 0, rebuilt.err
        new = await yard.until(a, lambda record: record["ratings"]["people"]["position"] > old["position"])
        assert (new["ratings"]["people"]["rating"], (await contents(on_each_database))["pairs"]) == (
            old["rating"],
            counts,
        )
        await yard.bus.jetstream.delete_msg(VOTES.name, 1)
        assert "nothing was changed" in (await rebuild()).err


async def test_dead_letters_are_listed_and_retried_and_a_score_is_redone(settings, endpoints, tiltyard, tmp_path):
    endpoints.behaviour["llama-guard"] = 503
    guard = {"ff_judge": "llama-guard", "ff_judge_url": endpoints.url, "ff_samples": 4, "attempts": 2}
    async with arena(settings, endpoints, [*ARENA, "ff-scorer"], **guard) as (yard, (a, b)):
        await yard.until_logged(b, "scoring failed")
        letters = json.loads((await tiltyard("events", "dead", "--json")).out)
        assert {(letter["submission_id"], "answered 503" in letter["cause"]) for letter in letters} == {
            (a, True),
            (b, True),
        }
        endpoints.behaviour["llama-guard"] = "safe"
        env, log = environment(home=settings.home), tmp_path / "tail"
        async with in_background(TILTYARD, "events", "tail", "--submission", a, "--type", "score.*", env=env, log=log):
            assert (await tiltyard("events", "retry")).out.count("sent to the ff-scorer again") == 2
            await yard.until(b, lambda record: record["family_friendly_score"] == 1)
            endpoints.behaviour["llama-guard"] = "unsafe"
            await tiltyard("events", "replay", "--to", "ff-scorer", "--submission", a)
            await eventually(lambda: log.read_text().count("\n") == 2)
        assert [json.loads(line)["data"]["score"] for line in log.read_text().splitlines()] == [1, 0]
        metrics = (await yard.http.get("/metrics")).text
    for name in ('stage_seconds_count{stage="stress"', "dead_letters 0", "queue_depth{", "request_seconds_count{"):
        assert f"tiltyard_{name}" in metrics


async def test_lost_work_is_sent_again_and_work_that_nobody_takes_fails(settings, nats_url, endpoints):
    settings = settings.model_copy(update={"nats_url": SecretStr(nats_url), "function_hosts": "127.0.0.1"})
    async with running(settings, CONTROL, stall_timeout=1.5) as yard:
        unserved = await yard.submit("a/b")
        lost = (await yard.post("/models/submit_function", {"url": endpoints.url, "model": "a"}))["submission_id"]
        await yard.until_events("submission.accepted", 2)
        await yard.bus.jetstream.purge_stream(LIFE_CYCLE.name, subject="submission.accepted")
        async with run_services(settings.model_copy(update={"url": yard.connection.url}), ["deployer"]):
            await yard.until(lost, lambda record: record["stage"] == "stress")
            with pytest.raises(PermanentError, match="Another deployer"):
                async with run_services(settings, ["deployer"]):
                    pass
        record = await yard.settled(unserved, "failed")
    assert "The quantizer has shown no sign" in record["status_reason"] and record["reissues"] == {"quantize": 3}


async def test_with_the_disk_of_nats_full_chats_go_on_and_votes_wait(settings, endpoints):
    async def limit(most):
        for stream in (LIFE_CYCLE, VOTES):
            config = (await yard.bus.jetstream.stream_info(stream.name)).config
            await yard.bus.jetstream.update_stream(config.evolve(max_msg_size=most))

    async with arena(settings, endpoints) as (yard, (a, _)):
        await limit(1)
        assert (await yard.http.post("/models/submit", json={"model_repo": "a/b"})).status_code == 503
        await yard.post(f"/battles/{(await yard.post('/battles', HELLO))['battle_id']}/vote", {"winner": "a"})
        assert await stored(yard.bus, VOTES) == []
        await limit(-1)
        await yard.until(a, lambda record: record["num_battles"] == 1)


async def test_a_worker_has_probes_and_json_logs_and_shows_no_secret(settings, nats_url, bus, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "hf_a-very-secret-token")
    async with running(settings.model_copy(update={"nats_url": SecretStr(nats_url)}), CONTROL) as yard:
        await yard.bus.emit(
            StageProgress(
                submission_id=(name := await yard.submit("/no/model")),
                run=1,
                stage="quantize",
                message=f"It said {secret}",
            )
        )
        env, log = environment(home=tmp_path / "worker", nats_url=nats_url), tmp_path / "log"
        async with (
            in_background(TILTYARD, "run", "quantizer", env=env, log=log),
            httpx.AsyncClient(trust_env=False) as http,
        ):
            await eventually(lambda: name in log.read_text() and "Ready" in log.read_text())
            lines = [json.loads(line) for line in log.read_text().splitlines()]
            [url] = [line["url"] for line in lines if line["event"] == "Ready"]
            assert (
                any(line.get("submission_id") == name for line in lines)
                and (await http.get(f"{url}/readyz")).is_success
            )
            assert "tiltyard_attempt_seconds_count" in (await http.get(f"{url}/metrics")).text
            await bus.jetstream.delete_consumer(LIFE_CYCLE.name, "quantizer-submission-accepted")
            assert "consumer quantizer-submission-accepted is missing" in (await http.get(f"{url}/readyz")).text
        assert "It said [secret]" in await yard.log(name)


async def test_the_doctor_says_what_fails_and_how_to_mend_it(settings, tiltyard, tiny_judge):
    async with running(settings):
        healthy = await tiltyard("doctor", "--json", ff_judge=tiny_judge)
    assert healthy.status == 0 and "is listening" not in healthy.out, healthy.out
    broken = {"database_url": "postgresql://u:a-password@127.0.0.1:1/db", "nats_url": "nats://a-long-token@127.0.0.1:1"}
    sick = await tiltyard(
        "doctor", "--json", **broken, device="cuda", engine="server", server_command="no-vllm {port}", ff_judge="/no"
    )
    failed = {finding["part"]: finding["detail"] for finding in json.loads(sick.out) if finding["state"] == "failed"}
    assert {"bus", "database", "safety judge", "vLLM"} <= set(failed) and "TILTYARD_DATABASE_URL" in failed["database"]
    assert sick.status == 1 and "a-password" not in sick.out and "a-long-token" not in sick.out


async def test_the_manuals_backup_restores(settings, endpoints, tmp_path):
    async with arena(settings, endpoints) as (yard, (_, b)):
        key = (await yard.post("/keys", {"name": "app", "role": "app"}))["key"]
        battle = await yard.post("/battles", HELLO)
    manual, before = (ROOT / "docs" / "operations.md").read_text(), await contents(settings)
    back_up, restore = (
        re.search(rf"## {title}\n.*?```sh\n(.*?)```", manual, re.S)[1] for title in ("Backup", "Restore")
    )
    for script, home in ((back_up, settings.home), (restore, tmp_path / "restored")):
        assert (await finished("sh", "-ec", script, env=environment(home=home), cwd=tmp_path)).status == 0
    restored = settings.model_copy(update={"home": tmp_path / "restored"})
    assert await contents(restored) == before
    async with running(restored, ARENA, function_hosts="127.0.0.1") as yard:
        await yard.post(
            f"/battles/{battle['battle_id']}/vote", {"winner": "a"}, headers={"Authorization": f"Bearer {key}"}
        )
        await yard.until(b, lambda record: record["num_battles"] == 1)
        assert await yard.events("action.history_lost") == []
