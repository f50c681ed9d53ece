"""The sign-in link reaches the operator, and no log file."""

import json
import sys

import httpx

from tests.support.commands import TILTYARD, environment, finished, in_background
from tests.support.waiting import eventually
from tiltyard import Client
from tiltyard_cli.embedded.sign_in import sign_in_advice
from tiltyard_clients.credentials import find_connection


async def signs_in(link):
    async with httpx.AsyncClient(trust_env=False) as browser:
        return "set-cookie" in (await browser.get(link)).headers


async def test_up_prints_a_link_only_on_a_terminal_and_open_gives_a_new_one(settings, tmp_path, monkeypatch):
    env, log = environment(home=settings.home, log_level="debug"), tmp_path / "up.log"
    async with in_background(TILTYARD, "up", "--port", "0", env=env, log=log):
        await eventually(lambda: "In another terminal" in log.read_text())
        link = (await finished(TILTYARD, "open", env=env)).out.strip()
        assert [await signs_in(link), await signs_in(link)] == [True, False]

        connection = find_connection(settings)
        with monkeypatch.context() as on_a_terminal:
            on_a_terminal.setattr(sys.stdout, "isatty", lambda: True)
            advice = await sign_in_advice(connection)
        assert await signs_in(advice.split()[-1])

        with Client(connection.url, connection.api_key) as client:
            as_ann = env | {"TILTYARD_API_KEY": client.create_key("ann").key}
        assert json.loads((await finished(TILTYARD, "open", "--json", env=as_ann)).out) == {"url": connection.url}
    assert "tiltyard open" in log.read_text() and link.partition("=")[2] not in log.read_text()
    assert "ticket=" not in log.read_text()
