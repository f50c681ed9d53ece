"""`tiltyard demo`: real services and real models in a temporary home, narrated."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import anyio.to_thread

from tiltyard import Client
from tiltyard_auth.sign_in_links import sign_in_link
from tiltyard_cli.demo.story import Story, heading
from tiltyard_cli.embedded.host import hosting
from tiltyard_cli.output.terminal import out
from tiltyard_cli.signals import until_signalled
from tiltyard_service.logs import configure_logging
from tiltyard_settings import Settings, load_settings
from tiltyard_tasks import until_first_ends

DEFAULTS = {"ff_samples": 8, "damage_texts": 2, "stress_requests": 3, "teardown_after": 3, "rating_interval": 0.2}
FIXED = {
    "profile_requests": 0,
    "runtime": "processes",
    "max_served": None,
    "serving_memory_gb": 1000,  # Its short prompts need far less than the deployer sets aside.
    "ff_hold": False,
    "retire_on": "judge",
    "retirement_dry_run": False,
    "keep_best": 1,
    "evaluate_on_deploy": False,
}
OUTSIDE = ("nats_url", "database_url", "artifact_url", "staging_dir")


def run_demo(keep: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="tiltyard-demo-") as home, (Path(home) / "services.log").open("w") as log:
        settings = _settings(Path(home))
        out.print(f"The first run downloads 1.1 GB of models into {settings.cache_dir}.")
        configure_logging(settings.log_level, log)
        if until_signalled(partial(_host, settings, keep)):
            out.print("\nStopped. Nothing is left running.")
            sys.exit(130)


def _settings(home: Path) -> Settings:
    """The demo never touches outside servers, whatever the environment names."""
    settings = load_settings(home=home, host="127.0.0.1", port=0)
    defaults = {name: value for name, value in DEFAULTS.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=defaults | FIXED | dict.fromkeys(OUTSIDE))


async def _host(settings: Settings, keep: bool) -> None:
    started = time.monotonic()
    heading("Starting NATS and the services")
    async with hosting(settings) as installation:
        assert installation.connection
        out.print(f"The gateway is at {installation.connection.url}.")
        with Client(installation.connection.url, installation.connection.api_key) as client:
            story = anyio.to_thread.run_sync(Story(client, settings).tell, keep, abandon_on_cancel=True)
            await until_first_ends(story, installation.failure())
        heading(f"Done in {time.monotonic() - started:.0f} s")
        if keep:
            out.print(f"Its pages are at {sign_in_link(installation.connection.url, installation.connection.api_key)}")
            out.print("It stays up until Ctrl-C. In another terminal, try:")
            out.print(f"  TILTYARD_HOME={settings.home} {Path(sys.executable).parent / 'tiltyard'} list")
            await installation.failure()
    out.print(f"For an installation that lasts, run: {Path(sys.executable).parent / 'tiltyard'} up")
