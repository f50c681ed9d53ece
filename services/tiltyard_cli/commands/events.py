"""`tiltyard events`. These work on the bus itself, so they need its address and no key."""

import asyncio
import gc
import json
from datetime import datetime
from fnmatch import filter as matching
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard import TiltyardError
from tiltyard.events import TYPES
from tiltyard.validation import describe_unknown
from tiltyard_cli.commands.options import Json, Since, moment, on_the_bus
from tiltyard_cli.output import terminal
from tiltyard_settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context

app = typer.Typer(help="Read, export and replay the event stream.")

Submission = Annotated[str | None, typer.Option(metavar="ID", help="Only this submission's.")]
Types = Annotated[list[str] | None, typer.Option("--type", help="As submission.failed, or stage.*. Repeatable.")]
Until = Annotated[datetime | None, typer.Option(parser=moment, metavar="TIME", help="Only up to this time.")]
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


def _print_events(
    submission: str | None, types: list[str] | None, since: datetime | None, until: datetime | None, *, follow: bool
) -> None:
    from tiltyard_bus.history import EventFilter
    from tiltyard_cli.operations.export_events import export, tail

    patterns = [pattern.strip().lower() for given in types or () for pattern in given.split(",")]
    if unknown := [pattern for pattern in patterns if not matching(TYPES, pattern)]:
        raise TiltyardError(describe_unknown("type", unknown[0], TYPES))
    wanted = EventFilter(submission, patterns, since, until)
    on_the_bus(lambda context: (tail if follow else export)(context.bus, wanted, _write))


def _write(events: list[dict[str, object]]) -> None:
    print("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events), end="", flush=True)


@app.command()
def tail(
    submission: Submission = None, types: Types = None, since: Since = None, until: Until = None, _: AlwaysJson = False
) -> None:
    """Print events as they come, one on each line. With --since or --submission, the earlier ones come first."""
    _print_events(submission, types, since, until, follow=True)


@app.command()
def export(
    submission: Submission = None, types: Types = None, since: Since = None, until: Until = None, _: AlwaysJson = False
) -> None:
    """Print the stored events as JSON Lines. Only an export without filters can be replayed."""
    _print_events(submission, types, since, until, follow=False)


@app.command()
def dead(as_json: Json = False) -> None:
    """List the messages that a service gave up on, with their causes."""
    from tiltyard_bus.dead_letters import list_dead_letters

    async def work(context: "Context") -> None:
        letters = await list_dead_letters(context.bus)
        if as_json:
            terminal.print_json(letters)
        elif letters:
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
            terminal.print_table(["#", "Time", "Service", "Type", "Submission", "Cause"], rows)
        else:
            terminal.out.print("There are no dead letters.")

    on_the_bus(work)


@app.command()
def retry(
    numbers: Annotated[list[int] | None, typer.Argument(help="As `events dead` shows them; by default all.")] = None,
    discard: Annotated[bool, typer.Option("--discard", help="Drop them instead.")] = False,
    as_json: Json = False,
) -> None:
    """Send dead letters again. A submission that failed with one is redeployed."""
    from tiltyard_bus.dead_letters import delete_dead_letter, list_dead_letters, retry_dead_letter

    async def work(context: "Context") -> None:
        letters, done = {letter.number: letter for letter in await list_dead_letters(context.bus)}, {}
        if unknown := set(numbers or ()) - set(letters):
            raise TiltyardError(f"There is no dead letter {min(unknown)}. `tiltyard events dead` lists them.")
        for number in dict.fromkeys(numbers or letters):
            done[number] = "dropped" if discard else await retry_dead_letter(context.bus, letters[number])
            await delete_dead_letter(context.bus, letters[number])
        if as_json:
            terminal.print_json(done)
        else:
            terminal.out.print("\n".join(f"{n}: {how}" for n, how in done.items()) or "There are no dead letters.")

    on_the_bus(work)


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
    from tiltyard_cli.operations import replay as replaying
    from tiltyard_cli.operations import rescore as rescoring

    def show(report: replaying.Report) -> None:
        if as_json:
            terminal.print_json(report)
        else:
            terminal.out.print(report.describe())

    async def from_stream(context: "Context") -> None:
        show(await replaying.replay(replaying.from_stream(context.bus), target, partial=partial))

    async def score_again(context: "Context") -> None:
        run = await rescoring.score_again(context.bus, to or "", submission or "")
        if as_json:
            terminal.print_json({"service": to, "submission_id": submission, "run": run})
        else:
            terminal.out.print(f"Sent. Follow it with: tiltyard logs -f {submission}")

    if to and submission and not (into or file):
        return on_the_bus(score_again)
    if not into or to or submission:
        raise TiltyardError("Give either --into HOME or a database's URL, or both --to SERVICE and --submission ID.")
    gc.set_threshold(100_000)  # A batch is many objects, and none of them garbage until it is done.
    target = replaying.target_of(into, load_settings())
    if file:
        return show(asyncio.run(replaying.replay(replaying.from_file(file), target, partial=partial)))
    return on_the_bus(from_stream)
