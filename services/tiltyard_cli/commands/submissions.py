"""Commands that look at submissions and talk to them."""

from collections.abc import Iterator
from typing import Annotated

import typer
import yaml

from tiltyard import Record
from tiltyard_cli.commands.options import Id, Json, connect
from tiltyard_cli.output import terminal

app = typer.Typer()
PANEL = "Look and talk"


@app.command("list", rich_help_panel=PANEL)
def list_submissions(as_json: Json = False) -> None:
    """List the submissions and their statuses."""
    with connect() as client:
        statuses = client.statuses()
    if as_json:
        terminal.print_json(statuses)
    elif statuses:
        terminal.print_table(
            ["Submission", "Status"], ((name, terminal.status_text(s)) for name, s in statuses.items())
        )
    else:
        terminal.out.print("No submissions yet. Try: tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct --wait")


@app.command(rich_help_panel=PANEL)
def show(
    submission_id: Id,
    as_json: Json = False,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print what KServe would be given instead.")] = False,
) -> None:
    """Show a submission's record."""
    with connect() as client:
        found = client.manifest(submission_id) if manifest else client.record(submission_id)
    if as_json:
        terminal.print_json(found)
    elif isinstance(found, Record):
        terminal.print_table(["", ""], ((name, value) for name, value in _summary(found) if value))
    else:
        print(yaml.safe_dump(found, sort_keys=False), end="")


def _summary(record: Record) -> Iterator[tuple[str, object]]:
    yield "Submission", record.submission_id
    yield "Name", record.submission.model_name
    yield "Status", terminal.activity(record) + (f" (run {record.run})" if record.run > 1 else "")
    yield "Reason", record.status_reason
    yield "Would retire", record.would_retire
    yield "Arena", terminal.marks(record)
    yield "Source", record.language_model + (f" at {record.commit[:7]}" if record.commit else "")
    yield "Endpoint", getattr(record.submission, "url", None)
    yield "Model", record.model_architecture and f"{record.model_architecture}, {record.model_size}"
    yield "Profile", record.quantization_profile
    if damage := record.damage:
        yield "Damage", f"KL divergence {damage.kl_divergence:.4f}, top-1 agreement {damage.top1_agreement:.1%}"
    yield "Submitted", f"{record.timestamp.astimezone():%Y-%m-%d %H:%M} by {record.developer_uid}"
    yield "Parameters", ", ".join(f"{name}={value!r}" for name, value in record.generation_params or ())
    yield "Reward model", record.reward_model
    for kind, rated in record.ratings.items():
        yield (
            f"Rating by {kind}",
            f"{rated.rating:.0f} (95%: {rated.low:.0f} to {rated.high:.0f}), {rated.battles:,} battles",
        )
    yield "Family-friendly", record.describe_safety()
    yield "In real chats", record.family_friendly_live and record.family_friendly_live.describe()
    yield "Speed", record.describe_speed()
    for stage, timing in record.stages.items():
        cause = timing.error if timing.error != record.status_reason else None
        duration = "" if timing.seconds is None else f" after {timing.seconds:.1f} s"
        yield f"Stage {stage}", timing.state + duration + (f": {cause}" if cause else "")


@app.command(rich_help_panel=PANEL)
def logs(
    submission_id: Id,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until its run ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with -f, one entry on each line.")] = False,
) -> None:
    """Print a submission's log."""
    with connect() as client:
        if not as_json:
            terminal.watch(client, submission_id, lambda record: record.run_ended or not follow, terminal.out)
        elif not follow:
            terminal.print_json(client.record(submission_id).logs)
        else:
            for record in client.follow(submission_id):
                for line in record.logs:
                    print(line.model_dump_json(), flush=True)
                if record.run_ended:
                    return
