"""Writes docs/contracts from the code: the events' schemas and AsyncAPI document, OpenAPI, and the commands' flags."""

import json
from collections.abc import Iterator
from functools import reduce
from importlib.metadata import version
from operator import or_
from pathlib import Path
from typing import Any, cast

import typer.main

from tiltyard.actions import ACTIONS
from tiltyard.events import TYPES, ActionRequested, Event
from tiltyard_bus.streams import stream_of
from tiltyard_cli.app import app
from tiltyard_gateway.app import create_app

FOLDER = Path(__file__).resolve().parent.parent / "docs" / "contracts"


def event_schema(name: str) -> dict[str, Any]:
    data = reduce(or_, ACTIONS) if name == ActionRequested.TYPE else TYPES[name]
    schema: dict[str, Any] = cast(Any, Event)[data].model_json_schema()
    schema["properties"]["type"] = {"const": name}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": name}


def asyncapi() -> dict[str, Any]:
    def channel(name: str) -> dict[str, Any]:
        message = {"contentType": "application/cloudevents+json", "payload": {"$ref": f"events/{name}.json"}}
        return {"address": name, "description": f"Kept in {stream_of(name).name}.", "messages": {name: message}}

    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Tiltyard's events", "version": version("tiltyard")},
        "servers": {"bus": {"host": "nats:4222", "protocol": "nats"}},
        "channels": {name: channel(name) for name in sorted(TYPES)},
        "operations": {name: {"action": "send", "channel": {"$ref": f"#/channels/{name}"}} for name in sorted(TYPES)},
    }


def _commands(command: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    def usage(parameter: Any) -> str:
        value = "" if getattr(parameter, "is_flag", False) or parameter.param_type_name == "argument" else " VALUE"
        text = "|".join(parameter.opts) + value
        return text if parameter.required else f"[{text}]"

    if hasattr(command, "commands"):
        for name, subcommand in sorted(command.commands.items()):
            yield from _commands(subcommand, f"{path} {name}")
    else:
        yield path, [usage(parameter) for parameter in command.params]


def contracts() -> dict[str, Any]:
    documents = {
        "asyncapi.json": asyncapi(),
        "openapi.json": create_app(cast(Any, None)).openapi(),
        "commands.json": dict(_commands(typer.main.get_command(app), "tiltyard")),
    }
    return documents | {f"events/{name}.json": event_schema(name) for name in TYPES}


if __name__ == "__main__":
    (FOLDER / "events").mkdir(parents=True, exist_ok=True)
    for file, content in contracts().items():
        (FOLDER / file).write_text(json.dumps(content, indent=1) + "\n")
