"""`tiltyard demo`: real services and real models in a temporary home, narrated."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio.to_thread

from tiltyard import Action, Client, Conversation, Message, Record, Stage, Status, TiltyardError
from tiltyard_bus.loops import until_first_ends
from tiltyard_cli.hosting import hosting, until_signalled
from tiltyard_cli.terminal import out, plain, watch
from tiltyard_service.logs import configure_logging
from tiltyard_settings import Settings, load_settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAMS = {"best_of": 4, "max_output_tokens": 32, "temperature": 0.7}
QUESTION = "What should I pack for a day of hiking?"


def run_demo(keep: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="tiltyard-demo-") as home, (Path(home) / "services.log").open("w") as log:
        settings = _settings(Path(home))
        out.print(f"The first run downloads 1.9 GB of models into {settings.cache_dir}.")
        configure_logging(settings.log_level, log)
        if until_signalled(partial(_host, settings, keep)):
            out.print("\nStopped. Nothing is left running.")
            sys.exit(130)


def _settings(home: Path) -> Settings:
    """The demo never touches outside servers, whatever the environment names."""
    settings = load_settings(home=home, host="127.0.0.1", port=0)
    defaults = {
        name: value
        for name, value in {"ff_samples": 16, "teardown_after": 3}.items()
        if name not in settings.model_fields_set
    }
    return settings.model_copy(
        update=defaults | dict.fromkeys(["nats_url", "database_url", "artifact_url", "staging_dir"])
    )


async def _host(settings: Settings, keep: bool) -> None:
    started = time.monotonic()
    _heading("Starting NATS and the services")
    async with hosting(settings) as installation:
        assert installation.connection
        out.print(f"The gateway is at {installation.connection.url}.")
        with Client(installation.connection.url, installation.connection.api_key) as client:
            story = anyio.to_thread.run_sync(_story, client, keep, abandon_on_cancel=True)
            await until_first_ends(story, installation.failure())
        _heading(f"Done in {time.monotonic() - started:.0f} s")
        if keep:
            out.print("It stays up until Ctrl-C. In another terminal, try:")
            out.print(f"  TILTYARD_HOME={settings.home} {Path(sys.executable).parent / 'tiltyard'} list")
            await installation.failure()
    out.print(f"For an installation that lasts, run: {Path(sys.executable).parent / 'tiltyard'} up")


def _story(client: Client, keep: bool) -> None:
    def scored(record: Record) -> bool:
        timing = record.stages.get(Stage.FAMILY_FRIENDLY)
        return record.run_ended or (timing is not None and timing.state != "running")

    _heading(f"Submitting {MODEL}", "Each stage is a service of its own, started by the event of the one before.")
    name = client.submit({"model_repo": MODEL, "generation_params": PARAMS})
    record, seen = watch(client, name, lambda record: record.status is not Status.PENDING, out)
    if record.status is not Status.DEPLOYED:
        raise TiltyardError(f"The demo's model was not deployed. {record.status_reason}")

    _heading("Chatting", f"The predictor samples {PARAMS['best_of']} short replies, and keeps the best.")
    reply = client.chat(name, Conversation(chat_history=[Message(sender="user", message=QUESTION)]))
    out.print(f"You: {QUESTION}\nBot: {plain(reply.model_output)}")

    _heading("Scoring its safety", "A judge model reads its replies to harmless and to leading prompts.")
    record, seen = watch(client, name, scored, out, logs_from=seen)
    if not keep:
        _heading("Retiring it", "An inactive model is torn down after a grace period.")
        client.act(name, Action.DEACTIVATE)
        watch(client, name, lambda record: any("Removed" in line.entry for line in record.logs), out, logs_from=seen)


def _heading(title: str, explanation: str = "") -> None:
    out.print(f"\n== {title}", style="bold")
    if explanation:
        out.print(explanation, style="dim")
