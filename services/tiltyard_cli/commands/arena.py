"""Commands about battles, ratings and retirement."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from tiltyard import Stage, TiltyardError
from tiltyard.ratings import VoteKind
from tiltyard_cli.commands.options import Id, Json, connect
from tiltyard_cli.files.spreadsheets import write_rows
from tiltyard_cli.files.votes import read_votes
from tiltyard_cli.output import leaderboard as standings
from tiltyard_cli.output import terminal
from tiltyard_conversations.files import read_conversations

app = typer.Typer()
PANEL = "Arena"


@app.command(rich_help_panel=PANEL)
def leaderboard(
    votes: Annotated[
        VoteKind | None, typer.Option(help="Whose votes to rank by; by default each kind that has any.")
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
) -> None:
    """Show the ratings with their 95% intervals. Length is the mean reply, in characters."""
    with connect() as client:
        records = client.leaderboard(votes or "people")
        if as_json:
            terminal.print_json(records)
        elif as_csv:
            write_rows(standings.leaderboard_rows(records, votes or "people"), sys.stdout)
        elif not records:
            terminal.out.print("No model is deployed yet. `tiltyard submit` enters one.")
        else:
            with_votes = [
                kind for kind in standings.TITLES if any(kind in record.ratings for record in records.values())
            ]
            kinds: list[VoteKind] = [votes] if votes else with_votes or ["people"]
            for number, kind in enumerate(kinds):
                terminal.out.print(end="\n" * bool(number))
                standings.print_leaderboard(client.leaderboard(kind), kind)


@app.command(rich_help_panel=PANEL)
def evaluate(
    submission_id: Id,
    conversations: Annotated[
        Path | None, typer.Option(help="Your own, as JSON Lines; by default the built-in ones.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show the log until the evaluation ends.")] = False,
    as_json: Json = False,
) -> None:
    """Have a model judge vote on battles against the other deployed models."""
    own = read_conversations(conversations) if conversations else None
    with connect() as client:
        record = client.evaluate(submission_id, own)
        name = record.submission_id
        if wait:
            record, _ = terminal.watch(
                client, name, lambda now: now.stage_ended(Stage.EVALUATE), terminal.err, logs_from=len(record.logs)
            )
        if as_json:
            terminal.print_json(client.record(name))
        if (timing := record.stages.get(Stage.EVALUATE)) and timing.error:
            raise TiltyardError(f"The evaluation failed. {timing.error}")
        if not as_json:
            terminal.out.print(
                "See the ratings with: tiltyard leaderboard" if wait else f"Follow it with: tiltyard logs -f {name}"
            )


@app.command(rich_help_panel=PANEL)
def retirement(
    change: Annotated[
        Literal["pause", "resume"] | None, typer.Argument(help="Without it, only show the state.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Pause or resume automatic retirement."""
    with connect() as client:
        state = client.retirement(change)
    if as_json:
        terminal.print_json(state)
    else:
        mode = "paused" if state["paused"] else "in a dry run" if state["retirement_dry_run"] else "on"
        terminal.out.print(f"Automatic retirement is {mode}.")


@app.command(rich_help_panel=PANEL)
def rate(
    file: Annotated[
        Path, typer.Argument(metavar="VOTES.csv", help="Columns left, right, winner; or model_a, model_b, winner.")
    ],
    as_json: Json = False,
) -> None:
    """Rate the models in a file of votes. It needs no server."""
    from tiltyard_rater.bradley_terry import fit

    votes = read_votes(file)
    if votes.against_itself:
        terminal.err.print(f"Left out {votes.against_itself} votes of a model against itself.", style="yellow")
    estimates = fit(votes.counts)
    battles: Counter[str] = Counter()
    for pair, counts in votes.counts.items():
        battles.update(dict.fromkeys(pair, int(sum(counts))))
    sizes = Counter(estimate.group for estimate in estimates.values())
    order = sorted(estimates.items(), key=lambda item: (-sizes[item[1].group], item[1].group, -item[1].rating))
    if as_json:
        terminal.print_json({name: estimate._asdict() | {"battles": battles[name]} for name, estimate in order})
    else:
        rows = [
            (e.group, [name, f"{e.rating:.0f}", standings.interval(e.low, e.high), battles[name]]) for name, e in order
        ]
        standings.print_groups(["Model", "Rating", "95%", "Battles"], rows)
