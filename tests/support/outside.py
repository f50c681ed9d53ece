"""Keeps each kind of test from what its `make` target does not fetch.

A test is slow if it is marked so, or if any of its fixtures takes `outside`. Any other test fails when it reaches for
such a thing, also on a machine that has it. Python's audit events show each program that this process starts and each
host that it looks up, whichever library does so.

Likewise a test is `e2e` if it is marked so or takes `end_to_end`. No other gets the hub, the download cache, or the
programs of `make test-e2e`.

PYTEST_DONT_REWRITE: other test code imports this plugin before pytest loads it.
"""

import ipaddress
import os
import shutil
import socket
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from scripts.fetch_servers import E2E_PACKAGES

OWN_PYTHON = Path(sys.executable).parent


@dataclass
class _Guard:
    is_quick: bool = False
    is_e2e: bool = True
    fixtures_being_set_up: list = field(default_factory=list)
    reached_by_fixture: dict = field(default_factory=dict)
    """A fixture that a slow test has set up is shared with later tests, which must not be quick either."""


_guard = _Guard()


def reach_for(what):
    """Call it before handing out something that a fresh clone lacks."""
    for fixture in _guard.fixtures_being_set_up:
        if fixture.scope != "function":
            _guard.reached_by_fixture[fixture.argname] = what
    if _guard.is_quick:
        pytest.fail(f"A quick test may not use {what}. Mark it `slow`, or let its fixture take `outside`.")


def reach_for_program(name):
    reach_for(f"the program {name}")
    if name in E2E_PACKAGES and not _guard.is_e2e:
        pytest.fail(f"`make test` does not fetch {name}. Mark the test `e2e`, or let its fixture take `end_to_end`.")


def _audit(event, arguments):
    if event == "subprocess.Popen" and not _is_own_program(arguments[0]):
        reach_for(f"the program {os.fsdecode(arguments[0])}")
    elif event == "socket.getaddrinfo" and not _is_this_machine(arguments[0]):
        reach_for(f"the host {os.fsdecode(arguments[0])}")


def _is_own_program(name):
    """Our Python and its commands, a script that a test wrote, or a program that is missing and so never starts."""
    found = shutil.which(os.fsdecode(name))
    return not found or Path(found).parent == OWN_PYTHON or _is_a_tests_script(Path(found))


def _is_a_tests_script(file):
    return file.is_relative_to(tempfile.gettempdir()) and any(part.startswith("pytest-") for part in file.parts)


def _is_this_machine(host):
    try:
        return ipaddress.ip_address(os.fsdecode(host)).is_loopback
    except (TypeError, ValueError):
        return host in (None, "localhost", b"localhost")


sys.addaudithook(_audit)


@pytest.fixture(scope="session")
def outside():
    """Makes every test slow that depends on it."""


@pytest.fixture(scope="session")
def end_to_end(outside):
    """Marks every test `e2e` that depends on it."""


@pytest.fixture(autouse=True)
def downloads_only_for_e2e(monkeypatch):
    """A child process sends no audit events here. It inherits an empty cache, and a hub that refuses connections."""
    if _guard.is_e2e:
        yield
        return
    with socket.socket() as never_listening, tempfile.TemporaryDirectory() as cache:
        never_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{never_listening.getsockname()[1]}")
        monkeypatch.setenv("TILTYARD_CACHE_DIR", cache)
        yield


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs a server, another program or compiling: not in `make test-quick`")
    config.addinivalue_line("markers", "e2e: needs a real model, a browser or a cluster: only in `make test-e2e`")


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if "end_to_end" in item.fixturenames:
            item.add_marker(pytest.mark.e2e)
        if "outside" in item.fixturenames or item.get_closest_marker("e2e"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _guard.is_quick = not item.get_closest_marker("slow")
    _guard.is_e2e = bool(item.get_closest_marker("e2e"))
    try:
        return (yield)
    finally:
        _guard.is_quick = False


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    _guard.reached_by_fixture.pop(fixturedef.argname, None)  # With another parameter it may reach for nothing.
    _guard.fixtures_being_set_up.append(fixturedef)
    try:
        return (yield)
    finally:
        _guard.fixtures_being_set_up.pop()


def pytest_runtest_call(item):
    for name in _guard.reached_by_fixture.keys() & set(item.fixturenames):
        reach_for(_guard.reached_by_fixture[name])
