"""Commands about ratings, and the retirement that follows from them."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from tiltyard.ratings import Control, VoteKind
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Json
from tiltyard_cli.output import terminal
from tiltyard_cli.output.leaderboard import (
    TITLES,
    describe_leaderboard,
    format_interval,
    group_tables,
    leaderboard_rows,
)
from tiltyard_cli.output.spreadsheets import write_rows

ControlOption = Annotated[Control | None, typer.Option(help="Take the effect of reply length out of the ratings.")]


def leaderboard(
    votes: Annotated[
        VoteKind | None, typer.Option(help="Whose votes to rank by; by default each kind that has any.")
    ] = None,
    control: ControlOption = None,
    arena: ArenaOption = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
) -> None:
    """Show the ratings with their 95% intervals. Length is the mean reply, in characters."""
    client = connect(arena)
    records = client.leaderboard(votes or "people", control=control)
    if as_json:
        terminal.print_json(records)
    elif as_csv:
        write_rows(leaderboard_rows(records, votes or "people"), sys.stdout)
    elif not records:
        terminal.out.print("No model is deployed yet. `tiltyard submit` enters one.")
    else:
        voted = [kind for kind in TITLES if any(kind in record.ratings for record in records.values())]
        kinds: list[VoteKind] = [votes] if votes else voted or ["people"]
        for number, kind in enumerate(kinds):
            board = describe_leaderboard(client.leaderboard(kind, control=control), kind, control)
            terminal.print_parts("" if number > 0 else None, *board)


def retirement(
    change: Annotated[
        Literal["pause", "resume"] | None, typer.Argument(help="Without it, only show the state.")
    ] = None,
    arena: ArenaOption = None,
    as_json: Json = False,
) -> None:
    """Pause or resume an arena's automatic retirement."""
    state = connect(arena).retirement(change)
    unpaused = "in a dry run" if state["retirement_dry_run"] else "on"
    terminal.show(state, as_json, f"Automatic retirement is {'paused' if state['paused'] else unpaused}.")


def rate(
    file: Annotated[
        Path, typer.Argument(metavar="VOTES.csv", help="Columns left, right, winner; or model_a, model_b, winner.")
    ],
    control: ControlOption = None,
    as_json: Json = False,
) -> None:
    """Rate the models in a file of votes. It needs no server.

    To control for length it also needs the columns left_length and right_length, in characters.
    """
    from tiltyard_arena.bradley_terry import fit
    from tiltyard_arena.length_control import fit_with_length
    from tiltyard_cli.files.votes import read_votes

    votes = read_votes(file, with_lengths=control is not None)
    if votes.against_itself:
        terminal.err.print(f"Left out {votes.against_itself} votes of a model against itself.", style="yellow")
    controlled = fit_with_length(votes.cells)
    estimates = controlled.estimates() if controlled else fit(votes.counts)
    group_sizes = Counter(estimate.group for estimate in estimates.values())

    def largest_group_and_best_first(name: str) -> tuple[int, str, float]:
        estimate = estimates[name]
        return -group_sizes[estimate.group], estimate.group, -estimate.rating

    ranked = {name: estimates[name] for name in sorted(estimates, key=largest_group_and_best_first)}
    rows = [
        (group, [name, f"{rating:.0f}", format_interval(low, high), votes.battles[name]])
        for name, (rating, low, high, group) in ranked.items()
    ]
    figures = {name: estimate._asdict() | {"battles": votes.battles[name]} for name, estimate in ranked.items()}
    terminal.show(figures, as_json, *group_tables(["Model", "Rating", "95%", "Battles"], rows))
