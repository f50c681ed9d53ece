"""`tiltyard export`."""

import sys
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.ratings import VoteKind
from tiltyard_cli.commands.options import Since, connect
from tiltyard_cli.output import terminal

app = typer.Typer(help="Write out votes as training data.")


@app.command()
def preferences(
    file: Annotated[Path | None, typer.Argument(help="By default, standard output.")] = None,
    votes: Annotated[VoteKind, typer.Option(help="Whose votes.")] = "people",
    since: Since = None,
) -> None:
    """Write prompt, chosen and rejected as JSON Lines, for TRL's DPO trainer. Ties and voided votes are left out."""
    count = 0
    with connect() as client:
        found = client.preferences(votes, since=since)
        first = list(islice(found, 1))  # A refusal comes before the file is touched.
        with file.open("w") if file else nullcontext(sys.stdout) as out:
            for preference in chain(first, found):
                print(preference.model_dump_json(ensure_ascii=True), file=out)
                count += 1
    hint = " Try --votes judge." * (not count and votes == "people")
    terminal.err.print(f"Wrote {count:,} preferences.{hint}", style="dim")
