"""`tiltyard demo`: real services and real models in a temporary home, narrated."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio.to_thread

from tiltyard import Client
from tiltyard_cli.demo.walkthrough import Walkthrough, print_heading
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.embedded.sign_in import sign_in_advice
from tiltyard_cli.output.terminal import out
from tiltyard_cli.signals import run_until_signalled
from tiltyard_process.settings import Settings, load_settings
from tiltyard_process.tasks import until_first_ends
from tiltyard_service.logs import configure_logging

DEFAULT_SETTINGS = {
    "ff_samples": 8,
    "damage_texts": 2,
    "stress_requests": 3,
    "teardown_after": 3,
    "rating_interval": 0.2,
}
FORCED_SETTINGS = {
    "profile_requests": 0,
    "runtime": "processes",
    "nats_replicas": 1,
    "max_served": None,
    "serving_memory_gb": 1000,  # Its short prompts need far less than the deployer sets aside.
    "ff_hold": False,
    "retire_on": "people",
    "explore_share": 0.5,
    "retirement_dry_run": False,
    "keep_best": 1,
    "promotion_delay": 0,
    "evaluate_on_deploy": False,
}
EXTERNAL_SETTINGS = (
    *("nats_url", "nats_credentials", "nats_ca", "nats_cert", "nats_key"),
    *("database_url", "artifact_url", "staging_dir"),
)


def run_demo(keep: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="tiltyard-demo-") as home, (Path(home) / "services.log").open("w") as log:
        settings = _demo_settings(Path(home))
        out.print(f"The first run downloads 1.1 GB of models into {settings.cache_dir}.")
        configure_logging(settings.log_level, log)
        if run_until_signalled(partial(_run, settings, keep)):
            out.print("\nStopped. Nothing is left running.")
            raise KeyboardInterrupt


def _demo_settings(home: Path) -> Settings:
    """Load the demo's settings. It never touches outside servers, whatever the environment names."""
    settings = load_settings(home=home, host="127.0.0.1", port=0)
    defaults = {name: value for name, value in DEFAULT_SETTINGS.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=defaults | FORCED_SETTINGS | dict.fromkeys(EXTERNAL_SETTINGS))


async def _run(settings: Settings, keep: bool) -> None:
    started = time.monotonic()
    program = Path(sys.executable).parent / "tiltyard"
    print_heading("Starting NATS and the services")
    async with run_services(settings) as installation:
        connection = installation.connection
        assert connection
        out.print(f"The gateway is at {connection.url}.")
        with Client(connection.url, connection.api_key) as client:
            walkthrough = anyio.to_thread.run_sync(Walkthrough(client, settings).run, keep, abandon_on_cancel=True)
            await until_first_ends(walkthrough, installation.wait_for_failure())
        print_heading(f"Done in {time.monotonic() - started:.0f} s")
        if keep:
            out.print(await sign_in_advice(connection))
            out.print("It stays up until Ctrl-C. In another terminal, try:")
            out.print(f"  TILTYARD_HOME={settings.home} {program} list")
            out.print(f"  TILTYARD_HOME={settings.home} {program} open")
            await installation.wait_for_failure()
    out.print(f"For an installation that lasts, run: {program} up")
