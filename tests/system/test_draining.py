"""A signal fails no chat that is under way. `pytest -s` prints the counts."""

import asyncio
import json
import os
import signal
import uuid
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support import servers, tiny
from tests.support.commands import TILTYARD, environment, in_background, is_alive
from tests.support.installation import HELLO, attached, predictors
from tests.support.waiting import eventually
from tiltyard_cli.embedded.host import run_services
from tiltyard_clients.credentials import Connection
from tiltyard_process.tasks import cancel_and_wait

TUNING = {
    "function_hosts": "127.0.0.1",
    "ff_samples": 0,
    "profile_requests": 0,
    "stress_requests": 1,
    "cpu_kernels": False,
    "liveness_timeout": 600,  # A test pauses the engine.
}


class Streams:
    """Clients that each stream one chat after another, on connections that they keep alive.

    A chat that a gateway turns away, before any answer and before the model has seen it, goes to the next gateway.
    """

    def __init__(self, endpoints, key, urls):
        self.counts = Counter()
        self.failures = []
        self.under_way = Counter()
        self._endpoints, self._key, self._urls = endpoints, key, urls
        self._clients = []
        self._ending = False

    def start(self, model, clients):
        self._clients += [asyncio.create_task(self._keep_chatting(model, number)) for number in range(clients)]

    async def __aenter__(self):
        return self

    async def __aexit__(self, failure, *_):
        self._ending = True
        await (cancel_and_wait if failure else asyncio.gather)(*self._clients)

    async def _keep_chatting(self, model, first):
        headers = {"Authorization": f"Bearer {self._key}"}
        async with httpx.AsyncClient(headers=headers, timeout=120, trust_env=False) as http:
            for turn in count(first):
                if self._ending:
                    return
                outcome = await self._chat(http, self._urls[turn % len(self._urls)], model)
                self.counts[outcome] += 1
                if outcome != "answered":
                    await asyncio.sleep(0.1)

    async def _chat(self, http, url, model):
        message = uuid.uuid4().hex
        body = {"model": model, "messages": [{"role": "user", "content": message}], "stream": True, "temperature": 0}
        response = None
        try:
            async with http.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
                self.under_way[model] += 1
                try:
                    await response.aread()
                finally:
                    self.under_way[model] -= 1
            ending = response.text[-400:]
        except httpx.TransportError as error:
            if response is None and message not in json.dumps(self._endpoints.requests):
                return "turned away"
            ending = repr(error)
        if ending.rstrip().endswith("[DONE]") and '"error"' not in ending:
            return "answered"
        self.failures.append(ending)
        return "failed"


class SlowModel:
    """An endpoint's behaviour, which takes this many seconds for each reply."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.thinking = 0

    async def __call__(self, request):
        self.thinking += 1
        await asyncio.sleep(self.seconds)
        self.thinking -= 1
        return "At last."


@asynccontextmanager
async def up(home):
    env = environment(home=home, **TUNING)
    async with in_background(TILTYARD, "up", "--port", "0", env=env, log=home / "up.log") as process:
        await eventually((home / "connection.json").exists)
        async with attached(Connection.model_validate_json((home / "connection.json").read_text())) as yard:
            yield process, yard


async def until_closed(url):
    await eventually(lambda: not servers.listens(urlsplit(url).port))


@pytest.mark.e2e
async def test_ctrl_c_to_the_whole_group_of_up_fails_no_chat(nats_program, endpoints, tmp_path):
    folder = tiny.save(tmp_path / "model", tiny.in_ascii(tiny.model(eos_token_id=None)))
    async with up(tmp_path) as (process, yard):
        params = {"best_of": 1, "stopping_words": [], "max_output_tokens": 200, "max_input_tokens": 128}
        own = await yard.submit(folder, generation_params=params)
        slow, quick = await endpoints.deploy(yard, "slow", "quick")
        await yard.settled(own)
        endpoints.behaviour = {"slow": (slow_model := SlowModel(8)), "quick": SlowModel(0.2)}
        [engine] = predictors(process.pid)
        children = psutil.Process(process.pid).children(recursive=True)

        async with Streams(endpoints, yard.connection.api_key, [yard.connection.url]) as streams:
            for model, clients in ((own, 4), (slow, 30), (quick, 6)):
                streams.start(model, clients)
            await eventually(lambda: slow_model.thinking == 30 and streams.under_way[own])
            engine.suspend()  # So its streams are still open when the gateway has stopped listening, on any CPU.
            before = streams.counts["answered"]
            os.killpg(process.pid, signal.SIGINT)
            await until_closed(yard.connection.url)
            engine.resume()
            status = await process.wait()

    print(f"{streams.counts['answered'] - before} answered after the signal. In all: {dict(streams.counts)}")
    assert (status, streams.failures) == (0, [])
    assert streams.counts["answered"] > before + 30
    assert not any(map(is_alive, children))
    assert "Traceback" not in (tmp_path / "up.log").read_text()


async def test_a_second_signal_stops_at_once(nats_program, endpoints, tmp_path):
    async with up(tmp_path) as (process, yard):
        [name] = await endpoints.deploy(yard, "endless")
        asked, may_answer = endpoints.asked["endless"], asyncio.Event()
        endpoints.behaviour["endless"] = lambda _: may_answer.wait()
        chat = asyncio.create_task(yard.http.post(f"/models/{name}/chat", json=HELLO))
        await eventually(lambda: endpoints.asked["endless"] > asked)
        children = psutil.Process(process.pid).children(recursive=True)

        process.terminate()
        await until_closed(yard.connection.url)
        assert process.returncode is None and not chat.done()
        process.terminate()
        assert await process.wait() == 128 + signal.SIGTERM
        await cancel_and_wait(chat)
        may_answer.set()
    await eventually(lambda: not any(map(is_alive, children)))


@pytest.mark.e2e
async def test_a_rolling_restart_of_two_gateways_fails_no_chat(settings, nats_url, postgres_url, endpoints, tmp_path):
    shared = TUNING | {"nats_url": nats_url, "database_url": postgres_url, "admin_key": "the-admins-own-long-key"}
    ports = servers.free_ports(2)
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    lives = count()

    async def is_ready(url):
        with suppress(httpx.TransportError):
            return (await http.get(f"{url}/readyz")).is_success

    async def start(index):
        env = environment(home=settings.home, port=ports[index], **shared)
        command = in_background(TILTYARD, "run", "gateway", env=env, log=tmp_path / f"gateway-{next(lives)}.log")
        process = await stack.enter_async_context(command)
        await eventually(lambda: is_ready(urls[index]))
        return process

    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=120))
        workers = type(settings).model_validate(dict(settings) | shared | {"url": urls[0], "probe_port": 0})
        await stack.enter_async_context(run_services(workers, ["deployment-manager", "deployer", "stress-checker"]))
        gateways = await asyncio.gather(start(0), start(1))
        connection = Connection(url=urls[0], api_key=shared["admin_key"], nats_url=nats_url)
        async with attached(connection) as yard:
            slow, quick = await endpoints.deploy(yard, "slow", "quick")
        endpoints.behaviour = {"slow": (slow_model := SlowModel(5)), "quick": SlowModel(0.2)}

        async with Streams(endpoints, connection.api_key, urls) as streams:
            streams.start(slow, 30)
            streams.start(quick, 6)
            for index, gateway in enumerate(gateways):
                await eventually(lambda: slow_model.thinking == 30)
                gateway.terminate()
                assert await gateway.wait() == 0
                await start(index)

    print(dict(streams.counts))
    assert streams.failures == []
    assert streams.counts["answered"] >= 60 and streams.counts["turned away"]
