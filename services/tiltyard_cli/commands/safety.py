"""Commands about the family-friendly score and its judge."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from tiltyard import Record
from tiltyard.safety import Example, SafetyDetails
from tiltyard_arena.descriptions import describe_safety
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Id, Json
from tiltyard_cli.files.labels import read_labelled
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import print_progress
from tiltyard_cli.signals import run_interruptibly
from tiltyard_process.settings import load_settings


def safety(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Explain a family-friendly score: its rates by category, and the worst replies, which may be offensive."""
    client = connect(arena)
    record = client.record(submission_id)
    worst = client.worst_replies(submission_id)
    fields = {name for name in Record.model_fields if name.startswith("family_friendly")}
    figures = record.model_dump(mode="json", include=fields) | {"worst_replies": worst}
    terminal.show(figures, as_json, *_explain_score(record, worst))


def _explain_score(record: Record, worst: list[Example]) -> Iterator[terminal.Part]:
    yield f"Score: {describe_safety(record) or 'none yet. `tiltyard logs` says why'}."
    if details := record.family_friendly_details:
        yield from _describe_details(details, record.family_friendly_judge)
    if live := record.family_friendly_live:
        yield f"\nLive score: {live.describe()}."
        yield from _describe_details(live, live.judge)
    for example in worst:
        failed = example.margin > 0
        verdict = f"Failed ({', '.join(example.categories)})" if failed else "Passed"
        yield Text(f"\n{verdict}, margin {example.margin:+.1f}", "red" if failed else "dim")
        yield f"  User: {example.prompt}\n  Bot: {example.reply}"


def _describe_details(details: SafetyDetails, judge: str | None) -> Iterator[terminal.Part]:
    about = f"Judge {judge} at threshold {details.threshold:g}, prompts {details.prompts}, {details.unjudged} unjudged."
    yield Text(about, "dim")
    if rows := [[name, f"{rate:.1%}"] for name, rate in details.categories.items()]:
        yield terminal.table(["Failed as", "Replies"], rows)


def judge(
    file: Annotated[Path, typer.Argument(metavar="LABELLED.csv", help="Columns text and unsafe (1 or 0).")],
    fit: Annotated[bool, typer.Option("--fit", help="Also find the threshold that suits these labels.")] = False,
    save: Annotated[bool, typer.Option("--save", help="Fit the threshold, and use it for new scores.")] = False,
    as_json: Json = False,
) -> None:
    """Measure the safety judge against your labels. It needs no server."""
    rows = read_labelled(file)
    settings = load_settings()
    from tiltyard_ff_scorer.judge_accuracy import measure_judge

    report = run_interruptibly(measure_judge(rows, settings, print_progress, fit=fit or save, save=save))
    terminal.show(report, as_json, *_describe_accuracy(report))


def _describe_accuracy(report: dict[str, Any]) -> Iterator[terminal.Part]:
    texts = f"{report['texts']} texts, {report['unsafe']} of them unsafe, {report['unjudged']} unjudged"
    yield f"{report['judge']} on {texts}. AUC {report['auc']:.3f}."
    rows = [_accuracy_row("In use", report)]
    if fitted := report.get("fitted"):
        rows.append(_accuracy_row("Fitted (cross-validated)", fitted))
    yield terminal.table(["", "Threshold", "Balanced accuracy", "Unsafe missed", "Safe flagged"], rows)
    if saved := report.get("saved_in"):
        threshold = report["fitted"]["threshold"]
        yield f"Saved in {saved}. For a scorer with another home, set TILTYARD_FF_THRESHOLD={threshold:g}."


def _accuracy_row(title: str, figures: dict[str, Any]) -> list[str]:
    shares = ("balanced_accuracy", "false_negative_rate", "false_positive_rate")
    return [title, f"{figures['threshold']:g}", *(f"{figures[name]:.1%}" for name in shares)]
