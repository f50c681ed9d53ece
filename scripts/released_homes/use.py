"""Uses the released versions, and packs what they leave. `make.sh` runs it, so every import here is 0.2.0's.

Each archive has `home`, its export `events.jsonl`, and `expected.json` with the ids and the answers of that day.
"""

import asyncio
import hashlib
import json
import os
import sqlite3
import sys
import tarfile
from collections import Counter
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import torch
from tiltyard_auth.credentials import Connection
from tiltyard_settings import Settings

from tests.support import arena, tiny
from tests.support.chat_users import app_of, going_on, question
from tests.support.commands import environment, finished, in_background
from tests.support.events import as_json, examples, mutated
from tests.support.hub import loopback_hub
from tests.support.installation import CONTROL, HELLO, attached, running
from tests.support.waiting import eventually

TUNING = {
    "function_hosts": "127.0.0.1",
    "rating_interval": 0.02,
    "ff_samples": 0,
    "profile_requests": 0,
    "stress_requests": 1,
    "cpu_kernels": False,
}
SUPPORT = {"arena": "support"}
TILTYARD = (sys.executable, "-m", "tiltyard_cli")


def speller(word, *, ends):
    """A model that spells a word after any prompt, once or over and over, by margins that no CPU's rounding upsets."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    model = tiny.model(tie_word_embeddings=False, eos_token_id=[1, 3], **sizes)
    letters = tiny.tokenizer().convert_tokens_to_ids(list(word))
    embedding, head = model.model.embed_tokens.weight.data.zero_(), model.lm_head.weight.data.zero_()
    embedding[:, 0] = 1
    embedding[letters] = torch.eye(32)[1 : len(word) + 1]
    for place, token in enumerate([*letters, 3 if ends else letters[0]]):
        head[token, place] = 10
    return model.bfloat16()


def environment_of(version, home):
    code = os.pathsep.join(str(Path(version, part).absolute()) for part in ("libs", "services"))
    return environment(home=home, cache_dir=Path("cache").absolute(), **TUNING) | {"PYTHONPATH": code}


@asynccontextmanager
async def released(version, home):
    async with in_background(*TILTYARD, "up", "--port=0", env=environment_of(version, home), log=home.parent / "log"):
        await eventually((file := home / "connection.json").exists)
        async with attached(Connection.model_validate_json(file.read_text())) as yard:
            yield yard


async def export(version, home):
    exported = await finished(*TILTYARD, "events", "export", env=environment_of(version, home))
    assert exported.status == 0, exported.err
    (home.parent / "events.jsonl").write_text(exported.out)


async def deploy(yard, repo, **fields):
    name = (await yard.post("/models/submit", {"model_repo": repo} | fields))["submission_id"]
    await yard.settled(name)
    return name


async def replies_of(yard, *names, long=400):
    """Both chat routes, with the stored parameters. The long chat is cut to the limit on input."""
    asked = []
    for name in names:
        for message in ("Hello there", "And then? " * long):
            chat = {"chat_history": [{"sender": "user", "message": message}], "seed": 1}
            reply = await yard.post(path := f"/models/{name}/chat", chat)
            asked.append({"path": path, "body": chat, "reply": {"model_output": reply["model_output"]}})
            chat = {"model": name, "messages": [{"role": "user", "content": message}], "seed": 1}
            reply = await yard.post(path := "/v1/chat/completions", chat)
            asked.append({"path": path, "body": chat, "reply": {part: reply[part] for part in ("choices", "usage")}})
    return asked


async def answers_of(yard, *paths, **for_each):
    """Once two readings agree, the last ratings have been announced."""
    names = list(await yard.get("/models/"))
    paths += tuple(path.format(name) for name in names for path in ("/models/{}", *for_each.values()))
    answers = None
    while answers != (answers := {path: await yard.get(path) for path in paths}):
        await asyncio.sleep(3)
    return answers


async def use_main(yard, endpoints):
    endpoints.behaviour["rival"] = "I am rival.\nA second line."
    keys = {name: await yard.key(name, "app") for name in ("app", "revoked")}
    await yard.post("/keys/revoked/revoke")
    champion = await deploy(yard, "team/endless")
    rival, removed = await endpoints.deploy(yard, "rival", "removed")
    await yard.act(removed, "teardown")
    await yard.until_logged(removed, "Torn down")
    for person in range(7):
        await yard.vote_for(["XYZQ", "rival", "nothing that is said"][person % 3], f"p{person}", headers=keys["app"])
    waiting = await yard.post("/battles", HELLO, headers=keys["app"])
    ids = {"champion": champion, "rival": rival, "removed": removed, "waiting_battle": waiting["battle_id"]}
    return {"ids": ids, "keys": keys, "replies": await replies_of(yard, champion, rival)}


async def first_release(home, endpoints):
    async with released("0.1.0", home) as yard:
        expected = await use_main(yard, endpoints)
        expected["answers"] = await answers_of(yard, "/keys", "/leaderboard", "/preferences")
        await export("0.1.0", home)
    return expected


async def damaged_first_release(home, endpoints):
    def example(subject, name):
        return as_json(examples(name, name, Settings())[subject])

    async def has_five():
        return len(await yard.get("/models/")) == 5

    async with released("0.1.0", home) as yard:
        publish = yard.bus.jetstream.publish
        rated, future = await endpoints.deploy(yard, "rated", "future")
        for person in range(3):
            await yard.vote_for("rated", f"p{person}")
        await answers_of(yard)
        wordy, timed = await endpoints.deploy(yard, "wordy", "timed")
        # This void takes out a vote that was never cast, which makes a count negative.
        vote = json.loads((await yard.bus.jetstream.get_last_msg("TILTYARD_VOTES", "battle.voted")).data)
        other_winner = {"winner": "b" if vote["data"]["winner"] == "a" else "a"}
        void = vote | {"id": "void", "type": "battle.voided", "data": {"vote": vote["data"] | other_winner}}
        await publish("battle.voided", json.dumps(void).encode())
        await publish("action.requested", mutated(example("action.requested", future), ("time",), "2999-01-01T00:00Z"))
        # NATS takes this request, but not the event that announces its result.
        data = {"request_id": "r", "action": "deactivate", "submission_id": wordy, "reason": ""}
        action = {"specversion": "1.0", "id": "w", "source": "t", "type": "action.requested", "data": data}
        action["time"] = datetime.now(UTC).isoformat()
        await publish("action.requested", mutated(action, ("data", "reason"), "x" * (2**20 - len(json.dumps(action)))))
        rating = mutated(example("score.rating", rated), ("data", "rating", "battles"), 10**400)
        await publish("score.rating", mutated(json.loads(rating), ("data", "rating", "position"), 4))
        await yard.until(wordy, lambda record: record["status"] == "inactive")
        unreadable = {"url": f"http://127.0.0.1/{'é' * 200}/v1", "model": "long"}
        await publish("submission.requested", json.dumps(unreadable).encode())
        await eventually(has_five)
        latency = mutated(example("score.latency", timed), ("data", "latencies", 0, "batch_size"), 10**400)
        await publish("score.latency", latency)
        await export("0.1.0", home)
        assert (await yard.http.get("/leaderboard")).status_code == 500
    return {"ids": {"rated": rated, "future": future, "wordy": wordy, "timed": timed}}


async def sweep_by_lazy_battles(yard, endpoints):
    """Returns the winner. The other variant fails now and then, so that the two sides differ in what they deliver."""
    shown = Counter()
    await yard.post("/arenas/lazy")
    await endpoints.deploy(yard, "holder", arena="lazy")
    variants = [{"url": endpoints.url, "model": model, "arena": "lazy"} for model in ("bad", "good")]
    sweep = await yard.post("/sweeps", {"variants": variants, "turns": 30})
    dropped, _ = [(await yard.settled(variant["submission_id"]))["submission_id"] for variant in sweep["variants"]]
    endpoints.behaviour["bad"] = lambda _: "I am bad." if endpoints.asked["bad"] % 5 else 500
    async with app_of(yard, "chat") as app:
        while not (winner := (await yard.get("/sweeps?arena=lazy"))[0]["winner"]):
            asker = {"user": f"person-{shown.total()}", "model": "lazy/arena"}
            said = await app.ask(messages := question(), **asker)
            shown[said.text] += 1
            if "bad" in said.text or shown[said.text] % 3 == 0:
                await app.ask(messages, **asker)
            elif shown[said.text] % 3 == 1:
                await app.ask(going_on(messages, said), **asker)
    assert winner != dropped
    await yard.act(dropped, "teardown")  # So that no status depends on the day on which the home is opened.
    return winner


async def second_release(home, endpoints):
    async with released("0.2.0", home) as yard:
        expected = await use_main(yard, endpoints)
        await yard.post("/retirement/pause")
        picked = await sweep_by_lazy_battles(yard, endpoints)

        # Votes pass the title and retire the loser, by that version's rules.
        await yard.post("/arenas/support")
        loser = await deploy(yard, "team/brief", preset="assistant", **SUPPORT)
        [winner] = await endpoints.deploy(yard, "winner", **SUPPORT)
        expected["replies_after_rollback"] = await replies_of(yard, loser, long=100)
        votes = 0
        while await yard.vote_for("I am winner.", f"person {votes}", params=SUPPORT):
            votes += 1
        await yard.until(winner, lambda record: record["champion"])
        await yard.act(loser, "teardown")
        await yard.until_logged(loser, "Torn down")
        expected["ids"] |= {"picked": picked, "loser": loser, "winner": winner}

    # No worker runs, so the rollback waits.
    async with running(Settings(home=home, port=0, **TUNING), [*CONTROL, "rater"]) as yard:
        await yard.post("/arenas/support/rollback", {})
        lists = ("/leaderboard", "/preferences", "/retirement", "/sweeps")
        paths = [f"{path}?arena={name}" for path in lists for name in ("main", "lazy", "support")]
        for_each = {"ratings": "/models/{}/ratings", "battles": "/battles?submission={}"}
        expected["answers"] = await answers_of(yard, "/arenas", "/keys", *paths, **for_each)
        await export("0.2.0", home)
    return expected


def pack(home, expected, archive):
    """The home's own secrets are left out, and each key's secret becomes its name."""
    with closing(sqlite3.connect(home / "tiltyard.db", isolation_level=None)) as database:
        for name, headers in expected.pop("keys", {}).items():
            digests = [hashlib.sha256(key.encode()).hexdigest() for key in (name, headers["Authorization"].split()[1])]
            assert database.execute("UPDATE api_keys SET sha256 = ? WHERE sha256 = ?", digests).rowcount == 1
        database.execute("VACUUM")
    (home.parent / "expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive, "w:xz") as files:
        for part in ("home/tiltyard.db", "home/nats/jetstream", "home/artifacts", "events.jsonl", "expected.json"):
            if (home.parent / part).exists():
                files.add(home.parent / part, part)


# The functions' URLs are stored, so each home has a fixed port, on which the tests serve them again.
HOMES = {
    "0.1.0": (first_release, 18471),
    "0.1.0-damaged": (damaged_first_release, 18472),
    "0.2.0": (second_release, 18473),
}


async def main(output, *names):
    with loopback_hub() as hub:
        os.environ["HF_ENDPOINT"] = hub.url
        hub.push("team/endless", tiny.save(Path("endless"), speller("XYZQ", ends=False)))
        hub.push("team/brief", tiny.save(Path("brief"), speller("JKV", ends=True)))
        for name in names or HOMES:
            use, port = HOMES[name]
            home = Path("made", name, "home").absolute()
            home.parent.mkdir(parents=True)
            with patch.object(arena, "listen", return_value=arena.listen("127.0.0.1", port)):
                async with arena.loopback_endpoints() as endpoints:
                    pack(home, await use(home, endpoints) | {"port": port}, Path(output, f"{name}.tar.xz"))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
