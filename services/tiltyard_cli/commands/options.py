"""The arguments that several commands take, and their ways to the gateway and the bus."""

import re
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard import Client, Record, Status, TiltyardError
from tiltyard_auth.credentials import find_connection, find_nats_url
from tiltyard_cli.output import terminal
from tiltyard_cli.signals import until_signalled
from tiltyard_settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context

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


def moment(text: str) -> datetime:
    """A time such as 2026-12-25T09:00, which is local unless it has a zone, or an age such as 90m."""
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * units[age[2]])
        return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("Write a time as 2026-12-25T09:00, or an age as 30s, 90m, 12h or 7d.") from None


Since = Annotated[datetime | None, typer.Option(parser=moment, metavar="TIME", help="As 2026-12-25T09:00, or 2h.")]


def on_the_bus(work: Callable[["Context"], Awaitable[object]]) -> None:
    """Runs one of the operator's commands."""
    from tiltyard_bus import Bus
    from tiltyard_service import Context
    from tiltyard_service.logs import configure_logging

    async def main() -> None:
        async with Bus.connect(url, "operator", patience=5) as bus:
            await work(Context(settings, bus))

    url = find_nats_url(settings := load_settings())
    configure_logging("error", sys.stderr)
    if until_signalled(main):
        sys.exit(130)
