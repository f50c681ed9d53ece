"""Commands that diagnose and repair an installation."""

import asyncio
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from tiltyard import TiltyardError
from tiltyard_cli.commands.connections import run_with_bus
from tiltyard_cli.commands.options import Json, Since
from tiltyard_cli.output import terminal
from tiltyard_process.settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context

votes = typer.Typer(name="votes", help="Take votes out.")
ratings = typer.Typer(name="ratings", help="Recompute the ratings.")


def doctor(as_json: Json = False) -> None:
    """Try everything that Tiltyard depends on, and say how to mend what fails."""
    from tiltyard_cli.operations.doctor import run_checks

    findings = asyncio.run(run_checks(load_settings()))
    styles = {"ok": "green", "note": "yellow", "failed": "red"}
    rows = ([Text(finding.state, styles[finding.state]), finding.part, finding.detail] for finding in findings)
    terminal.show(findings, as_json, terminal.table(["", "", ""], rows))
    failed = any(finding.state == "failed" for finding in findings)
    sys.exit(1 if failed else 0)


@votes.command()
def void(
    voter: Annotated[str | None, typer.Option(help="The name that the app sent, or its digest in events.")] = None,
    key: Annotated[str | None, typer.Option(help="A key's name.")] = None,
    since: Since = None,
    arena: Annotated[str | None, typer.Option(metavar="NAME", help="By default every arena.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be voided.")] = False,
    as_json: Json = False,
) -> None:
    """Void the votes that match all the options given, and list the retirements that rested on them."""
    from tiltyard_cli.operations.void_votes import VoteFilter, find_affected_retirements, find_votes, void_votes

    async def work(context: "Context") -> None:
        matches = await find_votes(context.bus, VoteFilter(voter, key, since, arena))
        retirements = await find_affected_retirements(context.bus, matches)
        if not dry_run:
            await void_votes(context.bus, matches)
        parts: list[terminal.Part] = [f"{'Would void' if dry_run else 'Voided'} {len(matches):,} votes."]
        for retired in retirements:
            parts.append(f"\n{retired.submission_id} was retired on {retired.voided_votes} of them. {retired.reason}")
            parts.append(Text(f"To bring it back: tiltyard redeploy {retired.submission_id}", "dim"))
        terminal.show({"voided": len(matches), "dry_run": dry_run, "retirements": retirements}, as_json, *parts)

    if not (voter or key or since):
        raise TiltyardError("Say whose votes: give --voter, --key or --since.")
    run_with_bus(work)


@ratings.command()
def rebuild(
    partial: Annotated[bool, typer.Option("--partial", help="Do without votes that the stream has lost.")] = False,
    as_json: Json = False,
) -> None:
    """Count all the votes again from the stream, and announce the ratings. It needs the database too."""
    from tiltyard_cli.operations.rebuild_ratings import rebuild_ratings

    events = run_with_bus(lambda context: rebuild_ratings(context, partial=partial))
    counted = f"Counted {events:,} events again. See the ratings with: tiltyard leaderboard"
    terminal.show({"events": events}, as_json, counted)
