"""Drives a running installation as its users do: over HTTP and the bus."""

import asyncio
import json
import uuid
from contextlib import asynccontextmanager

import httpx
import psutil

from tests.support.waiting import eventually
from tiltyard.arenas import MAIN
from tiltyard_bus import Bus
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.embedded.services import SERVICES
from tiltyard_process.settings import Settings

CONTROL = ["deployment-manager", "gateway"]
WITH_FUNCTIONS = [*CONTROL, "deployer", "stress-checker"]
ARENA = [*WITH_FUNCTIONS, "rater"]
TUNING = {"function_hosts": "127.0.0.1", "rating_interval": 0.02, "stress_requests": 1}
"""For an arena whose models are loopback endpoints."""
QUICK = {"best_of": 4, "max_output_tokens": 8, "max_input_tokens": 128}
HELLO = {"chat_history": [{"sender": "user", "message": "Hello there"}]}


def settings_in(folder):
    return Settings(
        home=folder / "home",
        cache_dir=folder / "cache",
        port=0,
        retry_delay=0.05,
        ff_samples=0,
        profile_requests=0,
        promotion_delay=0,
    )


async def stored(bus, stream=LIFE_CYCLE):
    messages = []
    async with open_ordered_consumer(bus, stream.name, after=0) as consumer:
        while consumer.backlog:
            messages += await consumer.next_batch()
    return messages


async def bodies(bus, subject, stream=LIFE_CYCLE):
    return [json.loads(message.body) for message in await stored(bus, stream) if message.subject == subject]


def predictors(parent=None):
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            if "tiltyard_predictor" in child.cmdline():
                found.append(child)
        except psutil.Error:
            pass
    return found


async def greedy_reply(yard, name):
    params = {"temperature": 0, "stopping_words": [], "max_output_tokens": 8}
    return (await yard.post(f"/models/{name}/chat", HELLO | {"generation_params": params}))["model_output"]


class Yard:
    """`arena` is the one to which its key is held, or else `main`."""

    def __init__(self, connection, http, bus, settings, arena):
        self.connection = connection
        self.http = http
        self.bus = bus
        self.settings = settings
        self.arena = arena

    async def get(self, path, **options):
        return _success(await self.http.get(path, **options))

    async def post(self, path, body=None, **options):
        return _success(await self.http.post(path, json=body, **options))

    async def submit(self, repo, **fields):
        """Its replies are short, since a random model never ends its turn."""
        submission = {"model_repo": str(repo), "preset": "chaiverse", "generation_params": QUICK} | fields
        return (await self.post("/models/submit", submission))["submission_id"]

    async def record(self, name):
        return await self.get(f"/models/{name}")

    async def act(self, name, action):
        return await self.post(f"/models/{name}/{action}")

    async def set_arena(self, **changes):
        return await self.post(f"/arenas/{self.arena}", changes)

    async def new_key(self, name, role, **limits):
        unique_name = name if self.arena == MAIN else f"{name}-{self.arena}"
        return (await self.post("/keys", {"name": unique_name, "role": role, **limits}))["key"]

    async def key(self, name, role, **limits):
        """Makes a key, and returns the headers that send it."""
        return {"Authorization": f"Bearer {await self.new_key(name, role, **limits)}"}

    @asynccontextmanager
    async def new_arena(self):
        """Yields a Yard whose key is held to a new arena, so that a test meets no other test's models."""
        name = f"test-{uuid.uuid4().hex[:8]}"
        await self.post(f"/arenas/{name}", {})
        connection = self.connection.model_copy(update={"api_key": await self.new_key(name, "admin", arena=name)})
        async with _client(connection) as http:
            yard = Yard(connection, http, self.bus, self.settings, name)
            try:
                yield yard
            finally:
                for model in reversed(await yard.get("/models/")):  # A blend must go before its members.
                    await yard.act(model, "teardown")

    async def vote_for(self, favourite, voter=None, **options):
        """Votes for the reply that has this text. Returns the sides, or False once there are too few models."""
        # Each is another conversation, since an unnamed one is a voter under the cap.
        conversation = HELLO | {"memory": f"Chat {uuid.uuid4().hex[:6]}"}
        response = await self.http.post("/battles", json=conversation, **options)
        if response.status_code == 409:
            return False
        battle = _success(response)
        winner = next((side for side, text in battle["replies"].items() if favourite in text), "tie")
        return await self.post(f"/battles/{battle['battle_id']}/vote", {"winner": winner, "voter": voter}, **options)

    async def votes_for(self, favourite, count, **options):
        """All at once, which takes a third of the time, since they share writes and fits."""
        return await asyncio.gather(*(self.vote_for(favourite, **options) for _ in range(count)))

    async def champion_says(self, **options):
        return (await self.post("/models/champion/chat", HELLO, **options))["model_output"]

    async def log(self, name):
        return [line["entry"] for line in (await self.record(name))["logs"]]

    async def until(self, name, condition):
        async def met():
            return record if condition(record := await self.record(name)) else None

        return await eventually(met)

    async def until_logged(self, name, text):
        return await self.until(name, lambda record: any(text in line["entry"] for line in record["logs"]))

    async def settled(self, name, status="deployed"):
        record = await self.until(name, lambda record: record["status"] != "pending")
        assert record["status"] == status, "\n".join(await self.log(name))
        return record

    async def events(self, subject):
        return [body["data"] for body in await bodies(self.bus, subject)]

    async def until_events(self, subject, count=1):
        async def enough():
            return found if len(found := await self.events(subject)) >= count else None

        return await eventually(enough)


def _success(response):
    assert response.status_code == 200, response.text
    return response.json()


def _client(connection):
    headers = {"Authorization": f"Bearer {connection.api_key}"}
    return httpx.AsyncClient(base_url=connection.url, headers=headers, timeout=120, trust_env=False)


@asynccontextmanager
async def attached(connection, settings=None):
    async with _client(connection) as http, Bus.connect(connection.nats_url, "test") as bus:
        yield Yard(connection, http, bus, settings, MAIN)


@asynccontextmanager
async def running(settings, names=SERVICES, **changes):
    settings = settings.model_copy(update=changes)
    async with run_services(settings, names) as installation, attached(installation.connection, settings) as yard:
        yield yard


@asynccontextmanager
async def arena(settings, endpoints, names=ARENA, **changes):
    async with running(settings, names, **TUNING | changes) as yard:
        yield yard, await endpoints.deploy(yard, "a", "b")
