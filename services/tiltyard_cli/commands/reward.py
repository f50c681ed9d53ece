"""`tiltyard reward`: trains reward models on votes."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from tiltyard import Client, TiltyardError
from tiltyard.training import BASELINE_NAMES, Retraining, TrainingReport
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, IdempotencyKey, Json, Since, new_folder
from tiltyard_cli.files.pairs import read_pairs
from tiltyard_cli.files.submissions import repository_named
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import log_line, print_progress
from tiltyard_cli.signals import run_interruptibly
from tiltyard_process.settings import load_settings

app = typer.Typer(name="reward", help="Train reward models on votes.")

POLL_SECONDS = 0.5
NOTHING_ENTERED = 3


@app.command()
def train(
    pairs: Annotated[Path, typer.Argument(metavar="PAIRS.jsonl", help="As `tiltyard export preferences` writes.")],
    out: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    test: Annotated[
        Path | None, typer.Option(metavar="PAIRS.jsonl", help="By default a fifth of the conversations is held out.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="REPO|FOLDER", help="The model to start from.")] = None,
    present: Annotated[str | None, typer.Option(metavar="REPO|FOLDER", help="A reward model to compare with.")] = None,
    as_json: Json = False,
) -> None:
    """Train a reward model into a folder, and measure it. It needs no server."""
    from tiltyard_trainer.standalone import train_standalone

    folder = new_folder(out)
    named = {"reward_base": base, "default_reward_repo": present}
    settings = load_settings().model_copy(update={name: repository_named(repo) for name, repo in named.items() if repo})
    training = read_pairs(pairs)
    held_out = read_pairs(test) if test else None
    report = run_interruptibly(train_standalone(training, held_out, folder, settings, print_progress))
    wrote = f"Wrote {folder}, which reward_repo and TILTYARD_BATTLE_JUDGE take."
    terminal.show(report, as_json, *_describe_report(report), wrote)


@app.command()
def retrain(
    since: Since = None,
    arena: ArenaOption = None,
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show its log; exit 3 if it enters nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Train on the arena's votes. If that proves better, enter the champion with the new reward model."""
    client = connect(arena)
    retraining = client.retrain(since=since, idempotency_key=idempotency_key)
    if wait:
        retraining = _follow(client, retraining)
    if as_json:
        terminal.print_json(retraining)
    elif retraining.submission_id:
        terminal.out.print(f"Follow the challenger with: tiltyard compare {retraining.submission_id}")
    elif not wait:
        terminal.out.print(f"The retraining is {retraining.state}. Follow it with: tiltyard reward list")
    if retraining.state == "failed":
        raise TiltyardError(f"The retraining failed. {retraining.logs[-1].entry}")
    if retraining.state == "declined":
        raise typer.Exit(NOTHING_ENTERED)


@app.command("list")
def list_retrainings(arena: ArenaOption = None, as_json: Json = False) -> None:
    """Show the arena's last retrainings, and how each has gone."""
    found = connect(arena).retrainings()
    headings = ["Asked for", "State", "Pairs", "Accuracy", "Latest"]
    none = "No retrainings yet. Try: tiltyard reward retrain --wait"
    terminal.show(found, as_json, terminal.table(headings, map(_row, found), if_empty=none))


def _follow(client: Client, retraining: Retraining) -> Retraining:
    shown = []
    while True:
        for entry in retraining.logs:
            if entry not in shown:
                terminal.err.print(log_line(entry))
        shown = retraining.logs
        if retraining.is_over:
            return retraining
        time.sleep(POLL_SECONDS)
        found = [other for other in client.retrainings() if other.id == retraining.id]
        if not found:
            raise TiltyardError("NATS no longer has the retraining. Ask for it again.")
        [retraining] = found


def _row(retraining: Retraining) -> list[object]:
    report = retraining.report
    figures = [f"{report.training_pairs:,}", f"{report.accuracy:.1%}"] if report else ["", ""]
    return [
        terminal.local_time(retraining.requested),
        retraining.state,
        *figures,
        retraining.logs[-1].entry,
    ]


def _describe_report(report: TrainingReport) -> Iterator[terminal.Part]:
    yield f"Held out: {report.held_out_pairs:,} pairs of {report.held_out_conversations:,} conversations."
    rows = [["The new reward model", f"{report.accuracy:.1%}", f"{report.low:.1%} to {report.high:.1%}"]]
    rows += [[BASELINE_NAMES[name].capitalize(), f"{share:.1%}", ""] for name, share in report.baselines.items()]
    yield terminal.table(["Picking by", "Agrees", "95% interval"], rows)
    yield Text(report.verdict, "" if report.is_better else "yellow")
