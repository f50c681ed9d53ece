"""The arguments that several commands take, and the client that they all use."""

from typing import Annotated

import typer

from tiltyard import Client, Record, Status, TiltyardError
from tiltyard_cli import terminal
from tiltyard_settings import load_settings
from tiltyard_settings.connection import find_connection

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission id, as `tiltyard list` shows it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Wait = Annotated[bool, typer.Option("--wait", help="Show the log until it is deployed; exit 1 if it is not.")]


def connect() -> Client:
    settings = load_settings()
    connection = find_connection(settings)
    return Client(connection.url, connection.api_key, timeout=2 * settings.chat_timeout + 30)


def wait_until_deployed(client: Client, submission_id: str, as_json: bool, logs_from: int = 0) -> None:
    def settled(record: Record) -> bool:
        return record.status is not Status.PENDING

    record, _ = terminal.watch(client, submission_id, settled, terminal.err, logs_from=logs_from)
    if as_json:
        terminal.print_json(client.record(submission_id))
    if record.status is not Status.DEPLOYED:
        reason = (record.status_reason or "").partition("\n")[0]
        raise TiltyardError(f"{submission_id} was not deployed: its status is {record.status}. {reason}")
    if not as_json:
        terminal.out.print(f"{submission_id} is deployed. Try: tiltyard chat {submission_id}")
