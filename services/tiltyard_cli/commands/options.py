"""The arguments and options that several commands take."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from tiltyard import TiltyardError
from tiltyard.battles import BattleResult
from tiltyard.ratings import VoteKind

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission id, as `tiltyard list` shows it, or champion.")]
ArenaOption = Annotated[
    str | None, typer.Option("--arena", metavar="NAME", help="By default the key's arena, or else main.")
]
ProfileOption = Annotated[str | None, typer.Option(help="s0 (the default), q4, fp8 or none.")]
Calibrate = Annotated[bool, typer.Option("--calibrate", help="q4, with weights chosen by their effect on chat.")]
IdempotencyKey = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Commands with the same key make one submission; by default a random one."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Wait = Annotated[bool, typer.Option("--wait", help="Show the log until it is deployed; exit 1 if it is not.")]


_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_time(text: str) -> datetime:
    """Read a time such as 2026-12-25T09:00, which is local unless it has a zone, or an age such as 90m."""
    try:
        if age := re.fullmatch(r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>[smhd])", text.strip().lower()):
            return datetime.now(UTC) - timedelta(seconds=float(age["amount"]) * _UNIT_SECONDS[age["unit"]])
        return datetime.fromisoformat(text.strip().upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("Write a time as 2026-12-25T09:00, or an age as 30s, 90m, 12h or 7d.") from None


Since = Annotated[datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="As 2026-12-25T09:00, or 2h.")]
Until = Annotated[datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="Only up to this time.")]
Votes = Annotated[VoteKind, typer.Option(help="Whose votes.")]
Against = Annotated[str | None, typer.Option(metavar="ID", help="Only the battles against this one, or champion.")]
Won = Annotated[bool, typer.Option("--won", help="Only the battles that it won.")]
Lost = Annotated[bool, typer.Option("--lost", help="Only the battles that it lost.")]


def chosen_result(won: bool, lost: bool) -> BattleResult | None:
    if won and lost:
        raise TiltyardError("Give either --won or --lost. With neither, every battle is taken.")
    if won:
        return "won"
    return "lost" if lost else None


def new_folder(out: Path) -> Path:
    folder = out.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TiltyardError(f"{out} exists, and is not an empty folder. Name another, or remove it.")
    return folder
