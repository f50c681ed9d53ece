"""`tiltyard events`. These work on the bus itself, with its address and no key. `tail` can also use the gateway."""

import asyncio
import fnmatch
import gc
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard import TiltyardError
from tiltyard.errors import PermanentError
from tiltyard.events import TYPES
from tiltyard.validation import describe_unknown
from tiltyard_cli.commands.connections import connect, run_with_bus
from tiltyard_cli.commands.options import Json, Since, Until
from tiltyard_cli.output import terminal
from tiltyard_clients.credentials import reaches_only_gateway
from tiltyard_process.settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context

app = typer.Typer(name="events", help="Read, export and replay the event stream.")

NO_DEAD_LETTERS = "There are no dead letters."

SubmissionOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this submission's.")]
Types = Annotated[list[str] | None, typer.Option("--type", help="As submission.failed, or stage.*. Repeatable.")]
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


def _print_events(
    submission: str | None, types: list[str] | None, since: datetime | None, until: datetime | None, *, follow: bool
) -> None:
    from tiltyard_bus.history import EventFilter
    from tiltyard_cli.operations.export_events import export_events, tail_events

    event_filter = EventFilter(submission, _parse_patterns(types), since, until)
    operation = tail_events if follow else export_events
    run_with_bus(lambda context: operation(context.bus, event_filter))


def _parse_patterns(types: list[str] | None) -> list[str]:
    patterns = [pattern.strip().lower() for option in types or () for pattern in option.split(",")]
    for pattern in patterns:
        if not fnmatch.filter(TYPES, pattern):
            raise TiltyardError(describe_unknown("type", pattern, TYPES))
    return patterns


@app.command()
def tail(
    submission: SubmissionOption = None,
    types: Types = None,
    since: Since = None,
    until: Until = None,
    _: AlwaysJson = False,
) -> None:
    """Print events as they come, one on each line. With --since or --submission, the earlier ones come first.

    Without access to NATS, it needs TILTYARD_URL and an admin's TILTYARD_API_KEY.
    """
    if reaches_only_gateway(load_settings()):
        for event in connect().follow_events(submission, _parse_patterns(types), since=since, until=until):
            terminal.print_json_lines([event])
    else:
        _print_events(submission, types, since, until, follow=True)


@app.command()
def export(
    submission: SubmissionOption = None,
    types: Types = None,
    since: Since = None,
    until: Until = None,
    _: AlwaysJson = False,
) -> None:
    """Print the stored events as JSON Lines. Only an export without filters can be replayed."""
    _print_events(submission, types, since, until, follow=False)


@app.command()
def dead(as_json: Json = False) -> None:
    """List the messages that a service gave up on, with their causes."""
    from tiltyard_bus.dead_letters import list_dead_letters

    letters = run_with_bus(lambda context: list_dead_letters(context.bus))
    rows = (
        [
            one.number,
            f"{one.time.astimezone():%m-%d %H:%M}",
            one.service,
            one.subject,
            one.submission_id or "",
            one.cause,
        ]
        for one in letters
    )
    headings = ["#", "Time", "Service", "Type", "Submission", "Cause"]
    terminal.show(letters, as_json, terminal.table(headings, rows, if_empty=NO_DEAD_LETTERS))


@app.command()
def retry(
    numbers: Annotated[list[int] | None, typer.Argument(help="As `events dead` shows them; by default all.")] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop them instead.")] = False,
    as_json: Json = False,
) -> None:
    """Send dead letters again. A submission that failed with one is redeployed."""
    from tiltyard_bus.dead_letters import delete_dead_letter, list_dead_letters, retry_dead_letter

    async def work(context: "Context") -> None:
        letters = {letter.number: letter for letter in await list_dead_letters(context.bus)}
        if unknown := set(numbers or ()) - set(letters):
            raise TiltyardError(f"There is no dead letter {min(unknown)}. `tiltyard events dead` lists them.")
        outcomes = {}
        refused = []
        for number in dict.fromkeys(numbers or letters):
            try:
                if discard:
                    await delete_dead_letter(context.bus, letters[number])
                    outcomes[number] = "dropped"
                else:
                    outcomes[number] = await retry_dead_letter(context.bus, letters[number])
            except PermanentError as refusal:
                outcomes[number] = str(refusal)
                refused.append(number)
        lines = "\n".join(f"{number}: {outcome}" for number, outcome in outcomes.items())
        terminal.show(outcomes, as_json, lines or NO_DEAD_LETTERS)
        if refused:
            raise TiltyardError(f"{len(refused)} of {len(outcomes)} were not sent again.")

    run_with_bus(work)


@app.command()
def replay(
    file: Annotated[Path | None, typer.Argument(help="An export; by default the running stream.")] = None,
    into: Annotated[str | None, typer.Option(metavar="HOME|DATABASE_URL", help="A target without data.")] = None,
    partial: Annotated[bool, typer.Option("--partial", help="Accept a history with parts missing.")] = False,
    to: Annotated[str | None, typer.Option(metavar="SERVICE", help="ff-scorer or profiler.")] = None,
    submission: Annotated[str | None, typer.Option(metavar="ID", help="The one to score again.")] = None,
    as_json: Json = False,
) -> None:
    """Rebuild records, logs and ratings --into a new place; or, with --to, have a scorer do its work again."""
    if to and submission and not (into or file):
        _rescore(to, submission, as_json)
    elif into and not (to or submission):
        _replay_into(into, file, partial, as_json)
    else:
        raise TiltyardError("Give either --into HOME or a database's URL, or both --to SERVICE and --submission ID.")


def _rescore(service: str, submission_id: str, as_json: bool) -> None:
    from tiltyard_cli.operations.rescore import request_rescore

    run = run_with_bus(lambda context: request_rescore(context.bus, service, submission_id))
    sent = {"service": service, "submission_id": submission_id, "run": run}
    terminal.show(sent, as_json, f"Sent. Follow it with: tiltyard logs -f {submission_id}")


def _replay_into(into: str, file: Path | None, partial: bool, as_json: bool) -> None:
    from tiltyard_cli.operations.replay import from_file, from_stream, replay, target_settings

    gc.set_threshold(100_000)  # A batch is many objects, and none of them garbage until it is done.
    target = target_settings(into, load_settings())
    if file:
        report = asyncio.run(replay(from_file(file), target, partial=partial))
    else:
        report = run_with_bus(lambda context: replay(from_stream(context.bus), target, partial=partial))
    terminal.show(report, as_json, report.describe())
