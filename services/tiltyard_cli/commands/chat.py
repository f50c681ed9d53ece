"""`tiltyard chat`: talks to a model, and tries other parameters on it without resubmitting."""

import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from tiltyard import Client, Conversation, GenerationParams, Message, Reply, TiltyardError
from tiltyard.validation import validate
from tiltyard_cli.commands.options import Id, connect
from tiltyard_cli.commands.submissions import PANEL
from tiltyard_cli.files.submissions import with_changes
from tiltyard_cli.output import terminal

app = typer.Typer()
HINT = "`/set temperature=0.7` tries a parameter, `/again` asks for another reply, and Ctrl-D ends it."


@dataclass
class Session:
    client: Client
    submission_id: str
    conversation: Conversation
    seed: int | None
    params: dict[str, Any] = field(default_factory=dict)

    def change(self, changes: Sequence[str]) -> None:
        changed = with_changes(self.params, changes)
        changed |= changed.pop("generation_params", {})
        self.params = validate(GenerationParams, changed).model_dump(exclude_unset=True)

    def hear(self, line: str) -> Reply | None:
        """A failure changes nothing, so the conversation so far is not lost."""
        history = self.conversation.chat_history
        if line.split()[0] == "/set":
            self.change(line.split()[1:])
            terminal.err.print(f"Parameters: {' '.join(self._changes()) or 'as submitted'}", style="dim")
            return None
        if line == "/again" and not history:
            raise TiltyardError("There is no reply to ask for again. Say something first.")
        return self.answer(history[:-1] if line == "/again" else [*history, Message(sender="user", message=line)])

    def answer(self, history: list[Message]) -> Reply:
        asked = self.conversation.model_copy(update={"chat_history": history})
        reply = self.client.chat(self.submission_id, asked, generation_params=self.params, seed=self.seed)
        said = Message(sender="bot", message=reply.model_output)
        self.conversation = asked.model_copy(update={"chat_history": [*history, said]})
        return reply

    def resubmission(self) -> str:
        options = [part for change in self._changes() for part in ("--set", change)]
        return shlex.join(["tiltyard", "resubmit", self.submission_id, *options])

    def _changes(self) -> list[str]:
        return [f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in self.params.items()]


@app.command(rich_help_panel=PANEL)
def chat(
    submission_id: Id,
    message: Annotated[
        str | None, typer.Argument(help="Send just this. Without it, each line of input is a turn.")
    ] = None,
    persona: Annotated[str, typer.Option(help="Who the bot is.")] = "",
    bot_name: Annotated[str, typer.Option(help="The bot's name.")] = "Bot",
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Try another generation parameter.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The same seed repeats a reply.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each prompt and reply as a line of JSON.")] = False,
) -> None:
    """Talk to a model."""

    def show(reply: Reply | None) -> None:
        if reply:
            terminal.out.print(
                reply.model_dump_json() if as_json else f"{bot_name}: {terminal.plain(reply.model_output)}"
            )

    with connect() as client:
        session = Session(client, submission_id, Conversation(memory=persona, bot_name=bot_name), seed)
        session.change(changes or [])
        if message is not None:
            return show(session.answer([Message(sender="user", message=message)]))
        if interactive := sys.stdin.isatty():
            terminal.err.print(f"Talking to {client.record(submission_id).submission_id}. {HINT}", style="dim")
        for line in _typed_lines(interactive):
            try:
                show(session.hear(line))
            except TiltyardError as error:
                if not interactive:
                    raise
                terminal.err.print(str(error), style="yellow")
        if interactive and session.params:
            terminal.err.print(f"\nTo keep these parameters: {session.resubmission()}", style="dim")
    return None


def _typed_lines(interactive: bool) -> Iterator[str]:
    with suppress(EOFError):
        while True:
            if line := input("You: " if interactive else "").strip():
                yield line
