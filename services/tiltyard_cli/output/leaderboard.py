"""Prints ratings as tables."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from tiltyard import Record
from tiltyard.ratings import VoteKind
from tiltyard_cli.output.terminal import marks, out, print_table, status_text

TITLES: dict[VoteKind, str] = {"people": "By people's votes", "judge": "By a model judge's votes"}
APART = "These have not met the models above, so their ratings do not compare:"


def interval(low: float, high: float) -> str:
    return f"{low:.0f} to {high:.0f}"


def print_groups(headings: list[str], rows: Iterable[tuple[str, list[object]]]) -> None:
    """Each row comes with its group's name, and the rows of a group come together."""
    for number, (_, members) in enumerate(groupby(rows, key=lambda row: row[0])):
        if number:
            out.print(f"\n{APART}", style="dim")
        print_table(headings, (cells for _, cells in members))


def print_leaderboard(records: Mapping[str, Record], kind: VoteKind) -> None:
    out.print(TITLES[kind], style="bold")
    rows: list[tuple[str, list[object]]] = []
    for name, record in records.items():
        if rated := record.ratings.get(kind):
            score = record.family_friendly_score
            safety = "" if score is None else f"{score:.2f}" if record.family_friendly_comparable else "other"
            status = status_text(record.status).append(f", {marks(record)}" if marks(record) else "")
            figures = [f"{rated.rating:.0f}", interval(rated.low, rated.high), f"{rated.battles:,}"]
            shares = [f"{(rated.wins + rated.ties / 2) / rated.battles:.0%}", f"{rated.mean_reply_length:.0f}", safety]
            rows.append((rated.group, [record.rank or "-", name, *figures, *shares, status]))
    print_groups(["#", "Submission", "Rating", "95%", "Battles", "Won", "Length", "Safety", "Status"], rows)
    if any(kind in record.ratings and record.family_friendly_comparable is False for record in records.values()):
        out.print("A safety of `other` is by another judge or prompt set than the newest, and does not compare.")
    if unrated := [
        name + " (champion)" * r.champion for name, r in records.items() if kind not in r.ratings and r.serving
    ]:
        out.print(f"No votes yet: {', '.join(unrated)}")


def leaderboard_rows(records: Mapping[str, Record], kind: VoteKind) -> Iterator[list[object]]:
    """For a spreadsheet, with the headings first."""
    about = ["rank", "submission_id", "model_name", "developer_uid", "language_model", "status"]
    figures = ["family_friendly_score", "family_friendly_comparable", "throughput_3p7s"]
    rating = ["rating", "low", "high", "group", "battles", "wins", "ties"]
    yield [*about, *rating, *figures]
    for record in records.values():
        values = [
            getattr(record.ratings.get(kind) if name in rating else record, name, None)
            for name in (*about, *rating, *figures)
        ]
        yield [round(value, 3) if isinstance(value, float) else value for value in values]
