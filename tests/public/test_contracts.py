"""A change to a contract must be committed with it, where a reviewer sees it."""

import json
import re
import shlex
import sys

import jsonschema_rs
import typer.main

from benchmarks import histories
from scripts.write_contracts import FOLDER, contracts
from tests.support.commands import ROOT, finished
from tiltyard.events import TYPES
from tiltyard_cli.app import app
from tiltyard_process.settings import Settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_committed_contracts_are_the_codes():
    committed = {path.relative_to(FOLDER).as_posix(): json.loads(path.read_text()) for path in FOLDER.rglob("*.json")}
    assert committed == json.loads(json.dumps(contracts())), "if nothing breaks: python scripts/write_contracts.py"


def test_events_follow_their_schemas():
    _, *life_cycle = histories.life_cycle(1)  # Every field of `action.configured` has a default.
    for event in (*life_cycle, *histories.votes(20, 1)):
        validator = jsonschema_rs.validator_for(json.loads((FOLDER / "events" / f"{event.type}.json").read_text()))
        assert validator.is_valid(body := json.loads(event.encode())) and not validator.is_valid(body | {"data": {}})


async def test_the_client_imports_no_torch_and_no_server():
    loaded = (await finished(sys.executable, "-c", "import sys, tiltyard; print(*sys.modules)")).out.split()
    assert "tiltyard.client" in loaded and not {"torch", "numpy", "fastapi", "nats", "sqlalchemy"} & set(loaded)


def test_the_manuals_links_settings_and_commands_exist():
    for page in PAGES:
        text = page.read_text()
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles], anchor
        for name in set(re.findall(r"\bTILTYARD_(\w*[A-Z0-9])\b", text)) - {
            "LIFE_CYCLE",
            "VOTES",
            "SAMPLES",
            "REDO",
            "DEAD_LETTERS",
        }:
            assert name.lower() in Settings.model_fields, (page.name, name)
        for line in re.findall(r"^ *tiltyard ([^>\n]*)", text, re.M):
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context("tiltyard", words)
    events = (ROOT / "docs" / "events.md").read_text()
    assert [name for name in TYPES if f".{name.partition('.')[2]}`" not in events] == []


def test_the_source_files_that_the_manual_names_exist():
    for page in PAGES:
        for name in re.findall(r"`((?:libs/|services/|tests/|scripts/|tiltyard_\w+/)[\w/]+\.\w+)`", page.read_text()):
            assert any((ROOT / folder / name).exists() for folder in (".", "libs", "services")), (page.name, name)
