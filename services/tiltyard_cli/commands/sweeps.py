"""Commands for many variants at once: sweeps, and the engines that they share."""

import time
from typing import Annotated

import typer

from tiltyard import Client
from tiltyard.sweeps import UNQUALIFIED_JUDGE, Sweep, Variant
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.evaluate import NO_VERDICT
from tiltyard_cli.commands.options import ArenaOption, Id, IdempotencyKey, Json
from tiltyard_cli.files.combinations import combinations
from tiltyard_cli.files.submissions import resubmitted_fields
from tiltyard_cli.output import terminal

POLL_SECONDS = 1.0


def sweep(
    submission_id: Id,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=A,B", help="As in temperature=0.6,0.8. Repeatable.")
    ] = None,
    adapters: Annotated[
        list[str] | None, typer.Option("--adapter", metavar="REPO|FOLDER", help="In place of its model. Repeatable.")
    ] = None,
    prompts: Annotated[
        list[str] | None, typer.Option("--prompt", metavar="TEXT|@FILE", help="A system prompt. Repeatable.")
    ] = None,
    turns: Annotated[int | None, typer.Option(help="The variants' turns in all; by default 250 for each.")] = None,
    judge: Annotated[bool, typer.Option("--judge", help="Go by judged battles, and do not wait for people.")] = False,
    arena: ArenaOption = None,
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it until it has picked one.")] = False,
    as_json: Json = False,
) -> None:
    """Enter every combination of the values as a variant of a submission, and keep one by halving."""
    options = [
        *(changes or []),
        *(f"model_repo={adapter}" for adapter in adapters or []),
        *(f"system_prompt={prompt}" for prompt in prompts or []),
    ]
    combined = combinations(options)
    old = connect(arena).record(submission_id)
    variants = [resubmitted_fields(old, variant) for variant in combined]
    client = connect(old.arena)
    started = client.sweep(variants, turns=turns, by_judge=judge, idempotency_key=idempotency_key)
    shown = _follow(client, started) if wait else started
    terminal.show(shown, as_json, *_describe_sweep(shown))
    if not (wait or as_json):
        terminal.err.print("Follow it with: tiltyard sweeps", style="dim")
    if wait and _has_unqualified_judge(shown):
        raise typer.Exit(NO_VERDICT)


def sweeps(arena: ArenaOption = None, as_json: Json = False) -> None:
    """Show each sweep's round, its variants and the time left."""
    found = connect(arena).sweeps()
    parts = [part for one in found for part in (*_describe_sweep(one), "")]
    none = "No sweeps yet. Try: tiltyard sweep champion --set temperature=0.6,0.8,1.0"
    terminal.show(found, as_json, *(parts or [none]))


def engines(as_json: Json = False) -> None:
    """List the engines that serve, and the submissions that share each."""
    found = connect().engines()
    rows = ([engine.name, engine.adapters, ", ".join(engine.submissions)] for engine in found)
    listing = terminal.table(["Engine", "Adapters", "Submissions"], rows, if_empty="No engine is serving.")
    terminal.show(found, as_json, listing)


def _follow(client: Client, current: Sweep) -> Sweep:
    told = None
    while sum(variant.is_surviving for variant in current.variants) > 1 and not _has_unqualified_judge(current):
        if told != (current.round, current.basis, current.judge_failure):
            told = current.round, current.basis, current.judge_failure
            terminal.err.print(current.summary, style="dim")
        time.sleep(POLL_SECONDS)
        [current] = (one for one in client.sweeps() if one.name == current.name)
    return current


def _has_unqualified_judge(one: Sweep) -> bool:
    """No wait mends that, as it may an outage."""
    return UNQUALIFIED_JUDGE in (one.judge_failure or "")


def _describe_sweep(one: Sweep) -> list[terminal.Part]:
    variants = terminal.table(["Submission", "Status", "Name", "Standing"], map(_variant_row, one.variants))
    return [f"{one.name}: {one.summary}", variants]


def _variant_row(variant: Variant) -> list[object]:
    return [variant.submission_id, terminal.status_text(variant.status), variant.model_name, variant.standing or ""]
