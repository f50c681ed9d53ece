"""Commands that find and mend what is wrong."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from tiltyard import TiltyardError
from tiltyard.errors import PermanentError
from tiltyard_cli.commands.options import Json, Since, on_the_bus
from tiltyard_cli.output import terminal
from tiltyard_settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context

app = typer.Typer()
votes = typer.Typer(help="Take votes out.")
ratings = typer.Typer(help="Recompute the ratings.")
PANEL = "Operate"


@app.command(rich_help_panel=PANEL)
def doctor(as_json: Json = False) -> None:
    """Try everything that Tiltyard depends on, and say how to mend what fails."""
    from tiltyard_cli.operations.doctor import examine

    findings = asyncio.run(examine(load_settings()))
    if as_json:
        terminal.print_json(findings)
    else:
        styles = {"ok": "green", "note": "yellow", "failed": "red"}
        terminal.print_table([""] * 3, ([Text(one.state, styles[one.state]), one.part, one.detail] for one in findings))
    sys.exit(any(finding.state == "failed" for finding in findings))


@votes.command()
def void(
    voter: Annotated[str | None, typer.Option(help="The name that the app sent, or its digest in events.")] = None,
    key: Annotated[str | None, typer.Option(help="A key's name.")] = None,
    since: Since = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be voided.")] = False,
    as_json: Json = False,
) -> None:
    """Void the votes that match all the options given, and list the retirements that rested on them."""
    from tiltyard_cli.operations import void_votes as voiding

    async def work(context: "Context") -> None:
        found = await voiding.find_votes(context.bus, voiding.Suspect(voter, key, since))
        retirements = await voiding.doubtful_retirements(context.bus, found)
        if not dry_run:
            await voiding.void(context.bus, found)
        if as_json:
            return terminal.print_json({"voided": len(found), "dry_run": dry_run, "retirements": retirements})
        terminal.out.print(f"{'Would void' if dry_run else 'Voided'} {len(found):,} votes.")
        for one in retirements:
            terminal.out.print(
                terminal.plain(f"\n{one.submission_id} was retired on {one.voided_votes} of them. {one.reason}")
            )
            terminal.out.print(f"To bring it back: tiltyard redeploy {one.submission_id}", style="dim")
        return None

    if not (voter or key or since):
        raise TiltyardError("Say whose votes: give --voter, --key or --since.")
    on_the_bus(work)


@ratings.command()
def rebuild(as_json: Json = False) -> None:
    """Count all the votes again from the stream, and announce the ratings. It needs the database too."""
    from tiltyard_bus.history import last_sequence, read_batches
    from tiltyard_bus.streams import VOTES
    from tiltyard_cli.operations.replay import Wholeness
    from tiltyard_db import open_database
    from tiltyard_rater.rebuild import recount

    async def work(context: "Context") -> None:
        if context.settings.database_url is None and not (context.settings.home / "tiltyard.db").exists():
            raise TiltyardError(f"{context.settings.home} has no database. Set TILTYARD_HOME or TILTYARD_DATABASE_URL.")
        wholeness, end = Wholeness(), await last_sequence(context.bus, VOTES)
        try:
            async for messages in read_batches(context.bus, VOTES, through=end):
                wholeness.check(messages)
            wholeness.finish(end)
        except PermanentError as error:
            raise TiltyardError(f"{error}. A rebuild would lose those votes, so nothing was changed.") from error
        async with open_database(context.settings) as database:
            await recount(context, database)
        if as_json:
            terminal.print_json({"events": end})
        else:
            terminal.out.print(f"Counted {end:,} events again. See the ratings with: tiltyard leaderboard")

    on_the_bus(work)
