"""Submissions and votes through separate processes on PostgreSQL and S3, while everything is killed with SIGKILL,
paused with SIGSTOP for longer than `ack_wait`, and the disk of NATS fills up.

`make chaos` sets CHAOS=full. CHAOS_SEED picks the victims' order and the votes; the timing is the machine's.
"""

import asyncio
import json
import os
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress

import httpx
import psutil
import pytest
from pydantic import SecretStr

from tests.support import servers, tiny
from tests.support.chaos import EmbeddedNats, RestartedServer, Saboteur, Supervised
from tests.support.commands import FORKED_COMMAND, TILTYARD, environment, finished
from tests.support.databases import contents
from tests.support.disks import fillable_disk
from tests.support.installation import HELLO, QUICK, stored
from tests.support.waiting import eventually
from tiltyard_artifacts import open_artifacts
from tiltyard_bus import Bus
from tiltyard_bus.streams import DEAD_LETTERS
from tiltyard_cli.embedded.host import Installation
from tiltyard_cli.embedded.nats_server import NatsServer
from tiltyard_cli.embedded.services import SERVICES

FULL = os.environ.get("CHAOS") == "full"
KINDS = {"function": 28, "model": 16, "broken": 6} if FULL else {"function": 3, "model": 2, "broken": 1}
VOTES, PAUSE, PATIENCE = (5000, 5, 900) if FULL else (150, 0.7, 200)
TWINS = (
    [name for name in SERVICES if name not in ("deployer", "gateway", "referee", "profiler")]
    if FULL
    else ["deployment-manager"]
)
TUNING = {"ack_wait": 3, "retry_delay": 0.05, "attempts": 100, "crash_limit": 100, "stress_rounds": 20}
TUNING |= {"stall_timeout": 60, "rating_interval": 0.2, "profile_requests": 0, "ff_samples": 32, "damage_texts": 1}


class Users:
    def __init__(self, http, chance):
        self.http, self.chance = http, chance
        self.expected, self.voted = {}, 0

    async def insist(self, method, path, accepted=(200,), **request):
        while True:
            with suppress(httpx.TransportError):
                response = await self.http.request(method, path, **request)
                if response.status_code in accepted:
                    return response.json()
                assert response.status_code == 503 or (path, response.status_code) == ("/battles", 409), response.text
            await asyncio.sleep(0.2)

    async def submit(self, number, route, body, ending):
        await asyncio.sleep(number * PAUSE * 1.5)
        once = {"Idempotency-Key": f"submit-{number}"}
        name = (await self.insist("POST", f"/models/{route}", json=body, headers=once))["submission_id"]
        self.expected[name] = ending
        while (record := await self.insist("GET", f"/models/{name}"))["status"] == "pending":
            if ending == ["torndown"] and record["stage"] != "quantize":
                break
            await asyncio.sleep(0.5)
        if ending == ["torndown"] and record["status"] == "deployed":
            self.expected[name] = ["deployed", "torndown"]
        if ending[-1] == "torndown":
            await self.insist("POST", f"/models/{name}/teardown")

    async def vote(self, count):
        for _ in range(count):
            battle = await self.insist("POST", "/battles", json=HELLO)
            vote = {"winner": self.chance.choice(["a", "b", "tie"]), "voter": f"v{self.chance.randrange(40)}"}
            await self.insist("POST", f"/battles/{battle['battle_id']}/vote", (200, 409), json=vote)
            self.voted += 1


def plan(folder, endpoints, chance):
    entries = [
        ("submit_function", {"url": endpoints.url, "model": f"f{n}"}, ["deployed"]) for n in range(KINDS["function"])
    ]
    # Two engines are shared by variants and adapters, which join and leave them throughout. Others serve one model.
    bases = [tiny.save(folder / f"base{number}", tiny.model(seed=100 + number)) for number in range(2)]
    for number in range(KINDS["model"]):
        base = bases[number // 6 % 2]
        if number % 6 == 5:
            repo = tiny.save(folder / f"m{number}", tiny.model(seed=number))
        else:
            repo = base if number % 3 == 1 else tiny.adapter(folder / f"m{number}", base, number)
        body = {"model_repo": str(repo), "generation_params": QUICK}
        entries.append(("submit", body, ["torndown"] if number % 4 == 3 else ["deployed", "torndown"]))
    entries += [("submit", {"model_repo": str(folder / f"missing{n}")}, ["failed"]) for n in range(KINDS["broken"])]
    return entries[:2] + chance.sample(entries[2:], len(entries) - 2)


def processes_of(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            # What the system shows of a forked command's environment is its server's.
            place = process.cwd() if FORKED_COMMAND in process.cmdline() else process.environ().get("TILTYARD_HOME", "")
            if place.startswith(str(folder)):
                found.append(process.cmdline())
    return found


@pytest.mark.e2e
@pytest.mark.timeout(3600 if FULL else 420)
async def test_kill_or_pause_anything_or_fill_the_disk_and_lose_nothing(
    settings, tmp_path, nats_program, endpoints, monkeypatch
):
    chance, victims = random.Random(int(os.environ.get("CHAOS_SEED", 2026))), {}
    endpoints.behaviour["llama-guard"] = "safe"
    async with AsyncExitStack() as stack:
        (tmp_path / "s3").mkdir()
        disk = stack.enter_context(fillable_disk(tmp_path / "nats"))
        nats_server = NatsServer(nats_program, tmp_path / "nats", "nats-token")
        started = asyncio.Event()
        await Installation().start(stack, nats_server.supervise(started, liveness_timeout=2), started)
        nats_url = nats_server.url
        database_url = stack.enter_context(servers.postgres(lambda s: victims.update(postgres=s))) + "/postgres"
        for name, value in stack.enter_context(
            servers.seaweedfs(tmp_path / "s3", lambda s: victims.update(s3=s))
        ).items():
            monkeypatch.setenv(name, value)
        [port] = servers.free_ports(1)
        shared = TUNING | {
            "nats_url": nats_url,
            "database_url": database_url,
            "artifact_url": "s3://chaos",
            "port": port,
        }
        shared |= {"admin_key": "chaos-key", "staging_dir": tmp_path / "staging", "function_hosts": "127.0.0.1"}
        shared |= {"ff_judge": "llama-guard", "ff_judge_url": endpoints.url, "cache_dir": tmp_path / "cache"}
        services = [
            Supervised(
                name,
                environment(home=tmp_path / f"home{number}", **shared),
                tmp_path / f"{name}{number}.log",
                forked=not FULL,
            )
            for number, name in enumerate([*SERVICES, *TWINS])
        ]
        for service in services:
            stack.push_async_callback(service.stop)
        entries, headers = plan(tmp_path, endpoints, chance), {"Authorization": "Bearer chaos-key"}
        http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120, trust_env=False)
        users = Users(await stack.enter_async_context(http), chance)
        await eventually(lambda: all(service.ready for service in services))
        await users.insist("POST", "/retirement/pause")  # Luck must not decide what the right state is.

        named_victims = [(service.name, service) for service in services]
        named_victims += [(name, RestartedServer(server)) for name, server in victims.items()]
        nats = EmbeddedNats(tmp_path / "nats", disk)
        saboteur = Saboteur(named_victims, nats, chance, gap=PAUSE / 2, outage=1.5 * TUNING["ack_wait"])
        work = asyncio.gather(
            *(users.submit(n, *entry) for n, entry in enumerate(entries)), *(users.vote(VOTES // 10) for _ in range(10))
        )
        stack.callback(work.cancel)
        await saboteur.run(
            until=lambda: not FULL or work.done() or (users.voted == VOTES and len(users.expected) == len(entries))
        )
        await asyncio.wait_for(work, PATIENCE)

        async def settled():
            board = (await users.insist("GET", "/leaderboard")).values()
            scored = all(record["family_friendly_samples"] for record in board if record["status"] == "deployed")
            return scored and sum(record["num_battles"] for record in board) == 2 * VOTES

        await eventually(settled, PATIENCE)
        await eventually(lambda: all(service.ready for service in services))
        assert await users.insist("GET", "/models/") == {name: ending[-1] for name, ending in users.expected.items()}
        await eventually(lambda: len(processes_of(tmp_path)) == len(services) and not list(tmp_path.glob("staging/*")))
        await eventually(lambda: no_partial_artifact(settings))
        assert list(tmp_path.glob("home*/serving/*")) == []

        workers = [service for service in services if service.name != "deployment-manager"]
        assert await asyncio.gather(*(service.stop() for service in workers)) == [0] * len(workers)
        async with Bus.connect(nats_url, "test") as bus:
            check_announcements(await stored(bus), users.expected)
            assert await stored(bus, DEAD_LETTERS) == []
        replayed = await finished(
            TILTYARD, "events", "replay", "--into", settings.home, env=environment(nats_url=nats_url)
        )
        assert f"{VOTES:,} votes" in replayed.out, replayed.err
        assert await contents(settings) == await contents(
            settings.model_copy(update={"database_url": SecretStr(database_url)})
        )
    assert processes_of(tmp_path) == []
    print(f"{len(entries)} submissions, {users.voted} votes, faults: {dict(saboteur.done)}, disk: {disk.kind}")


def check_announcements(messages, expected):
    announced = Counter((json.loads(m.body).get("subject"), m.subject) for m in messages)
    for name, ending in expected.items():
        counts = {
            status: announced[name, f"submission.{status}"] for status in ("accepted", "deployed", "failed", "torndown")
        }
        if ending == ["torndown"]:  # It may have been deployed in the moment before.
            assert counts.pop("deployed") <= 1
        assert +Counter(counts) == Counter(["accepted", *ending]), name


async def no_partial_artifact(settings):
    async with open_artifacts(settings.model_copy(update={"artifact_url": "s3://chaos"})) as artifacts:
        listing = await artifacts.backend._client.list_objects_v2(Bucket="chaos")
    keys = {found["Key"] for found in listing.get("Contents", []) if not found["Key"].startswith("examples/")}
    return all(f"{key.partition('/')[0]}/manifest.json" in keys for key in keys)
