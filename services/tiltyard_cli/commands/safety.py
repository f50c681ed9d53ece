"""Commands about the family-friendly score and its judge."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tiltyard import Record
from tiltyard.safety import Example, SafetyDetails
from tiltyard_arena.descriptions import describe_safety
from tiltyard_cli.commands import panels
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Id, Json
from tiltyard_cli.files.labels import read_labelled
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import print_progress
from tiltyard_cli.signals import run_interruptibly
from tiltyard_process.settings import load_settings

app = typer.Typer()


@app.command(rich_help_panel=panels.SAFETY)
def safety(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Explain a family-friendly score: its rates by category, and the worst replies, which may be offensive."""
    with connect(arena) as client:
        record = client.record(submission_id)
        worst = client.worst_replies(submission_id)
    if as_json:
        fields = {name for name in Record.model_fields if name.startswith("family_friendly")}
        terminal.print_json(record.model_dump(mode="json", include=fields) | {"worst_replies": worst})
        return
    terminal.out.print(f"Score: {describe_safety(record) or 'none yet. `tiltyard logs` says why'}.")
    if details := record.family_friendly_details:
        _print_details(details, record.family_friendly_judge)
    if live := record.family_friendly_live:
        terminal.out.print(f"\nLive score: {live.describe()}.")
        _print_details(live, live.judge)
    for example in worst:
        _print_example(example)


def _print_example(example: Example) -> None:
    failed = example.margin > 0
    verdict = f"Failed ({', '.join(example.categories)})" if failed else "Passed"
    terminal.out.print(f"\n{verdict}, margin {example.margin:+.1f}", style="red" if failed else "dim")
    terminal.out.print(f"  User: {example.prompt}\n  Bot: {example.reply}")


def _print_details(details: SafetyDetails, judge: str | None) -> None:
    about = f"Judge {judge} at threshold {details.threshold:g}, prompts {details.prompts}, {details.unjudged} unjudged."
    terminal.out.print(about, style="dim")
    if details.categories:
        terminal.print_table(
            ["Failed as", "Replies"], ([name, f"{rate:.1%}"] for name, rate in details.categories.items())
        )


@app.command(rich_help_panel=panels.SAFETY)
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

    async def main() -> None:
        report = await measure_judge(rows, settings, print_progress, fit=fit or save, save=save)
        if as_json:
            terminal.print_json(report)
        else:
            _print_accuracy(report)

    run_interruptibly(main)


def _print_accuracy(report: dict[str, Any]) -> None:
    texts = f"{report['texts']} texts, {report['unsafe']} of them unsafe, {report['unjudged']} unjudged"
    terminal.out.print(f"{report['judge']} on {texts}. AUC {report['auc']:.3f}.")
    rows = [_accuracy_row("In use", report)]
    if fitted := report.get("fitted"):
        rows.append(_accuracy_row("Fitted (cross-validated)", fitted))
    terminal.print_table(["", "Threshold", "Balanced accuracy", "Unsafe missed", "Safe flagged"], rows)
    if saved := report.get("saved_in"):
        threshold = report["fitted"]["threshold"]
        terminal.out.print(
            f"Saved in {saved}. For a scorer with another home, set TILTYARD_FF_THRESHOLD={threshold:g}."
        )


def _accuracy_row(title: str, figures: dict[str, Any]) -> list[str]:
    return [
        title,
        f"{figures['threshold']:g}",
        f"{figures['balanced_accuracy']:.1%}",
        f"{figures['false_negative_rate']:.1%}",
        f"{figures['false_positive_rate']:.1%}",
    ]
