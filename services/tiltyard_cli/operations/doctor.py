"""Tries each dependency. It starts no service and migrates nothing.

A check returns a sentence about what works, or raises an error that says how to repair it.
"""

import asyncio
import io
import shlex
import shutil
import sys
import tempfile
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import httpx
from pydantic import BaseModel

from tiltyard.errors import PermanentError, TiltyardError, TransientError, one_line
from tiltyard.stages import WORKERS
from tiltyard_artifacts import open_artifacts
from tiltyard_auth.credentials import connection_file, find_connection, find_nats_url
from tiltyard_bus import Bus
from tiltyard_bus.connection import nats_errors
from tiltyard_bus.streams import DEAD_LETTERS, LIFE_CYCLE, REDO
from tiltyard_cli.embedded.nats_download import installed_nats_server
from tiltyard_cli.operations.stuck_work import find_stuck_work
from tiltyard_cli.operations.webhook_status import describe_failures, fetch_webhook_statuses
from tiltyard_db import open_database
from tiltyard_db.upgrade import versions
from tiltyard_ff_scorer.judges.guard import GuardJudge
from tiltyard_ff_scorer.judges.interface import Case, Unreadable
from tiltyard_ff_scorer.prompt_sets import load_prompts
from tiltyard_hardware.discovery import find_gpus
from tiltyard_hardware.engines import uses_completions_server
from tiltyard_hub import open_snapshot
from tiltyard_hub.model_files import check_classifier
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_service.logs import configure_logging
from tiltyard_settings import Settings

TIMEOUT = 60
"""The seconds that each check may take."""
LISTENING_LOOKS = 10
LISTENING_PAUSE = 0.2


class Finding(BaseModel):
    part: str
    state: Literal["ok", "note", "failed"]
    detail: str


class Note(TiltyardError):
    """A check raises this for something that is worth knowing, although nothing is broken."""


async def _check_folders(settings: Settings) -> str:
    folders = {"HOME": settings.home, "CACHE_DIR": settings.cache_dir, "STAGING_DIR": settings.staging}
    for name, folder in folders.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise PermanentError(f"Cannot write to {folder} ({error.strerror}). Change TILTYARD_{name}.") from error
        free = shutil.disk_usage(existing).free / 1e9
        if free < settings.disk_reserve_gb:
            raise PermanentError(f"The disk of {folder} has {free:.1f} GB free, so no model is taken. Free some space.")
    return f"The home, the cache and staging can be written, with {free:.0f} GB free."


async def absent_workers(bus: Bus) -> list[str]:
    """A worker shows only while it asks for work, and not before or between its requests, so this looks repeatedly."""
    absent = list(WORKERS.values())
    for _ in range(LISTENING_LOOKS):
        consumers = await bus.jetstream.consumers_info(REDO.name)
        listening = {consumer.name for consumer in consumers if consumer.num_waiting or consumer.num_ack_pending}
        absent = [name for name in absent if f"{name}-redo" not in listening]
        if not absent:
            break
        await asyncio.sleep(LISTENING_PAUSE)
    return absent


async def _check_bus(settings: Settings) -> str:
    if settings.nats_url is None and not connection_file(settings).exists():
        program = installed_nats_server(settings.cache_dir)
        action = f"starts {program}" if program else "fetches and starts nats-server"
        raise Note(f"Not running. `tiltyard up` {action}.")
    async with Bus.connect(find_nats_url(settings), "doctor", patience=3) as bus:
        with nats_errors():
            dead = (await bus.jetstream.stream_info(DEAD_LETTERS.name)).state.messages
            events = (await bus.jetstream.stream_info(LIFE_CYCLE.name)).state.messages
            absent = await absent_workers(bus)
            bucket = await bus.jetstream.create_key_value(bucket="tiltyard_doctor")
            await bucket.put("written", b"yes")
        version = bus.nats.connected_server_version
    if absent:
        raise Note(f"NATS works, but no {', '.join(absent)} is listening. Start each with `tiltyard run NAME`.")
    if dead:
        raise Note(f"There are {dead} dead letters. See them with `tiltyard events dead`.")
    if (version.major, version.minor) < (2, 10):
        raise Note(f"NATS {version.major}.{version.minor} works, but a power cut can lose recent events. Use 2.10.")
    return f"NATS stores events ({events:,} so far), and every worker listens."


async def _check_database(settings: Settings) -> str:
    if settings.database_url is None and not (settings.home / "tiltyard.db").exists():
        return "`tiltyard up` creates it in the home."
    try:
        async with open_database(settings, migrating=False) as database, database.read() as connection:
            current, latest = await connection.run_sync(versions)
    except TiltyardError as error:
        raise PermanentError(f"{str(error).rstrip('.')}. Check that it runs, and TILTYARD_DATABASE_URL.") from error
    if current != latest:
        raise Note(f"Its schema is {current or 'empty'}. The next start backs it up, and migrates it to {latest}.")
    return f"It answers, with schema {latest}."


async def _check_event_flow(settings: Settings) -> str:
    if settings.nats_url is None and not connection_file(settings).exists():
        return "Nothing is running."
    if settings.database_url is None and not (settings.home / "tiltyard.db").exists():
        raise Note("It needs the database too. Set TILTYARD_HOME or TILTYARD_DATABASE_URL.")
    try:
        async with (
            Bus.connect(find_nats_url(settings), "doctor", patience=3) as bus,
            open_database(settings, migrating=False) as database,
        ):
            async with database.read() as connection:
                current, latest = await connection.run_sync(versions)
            stuck = await find_stuck_work(bus, database) if current == latest else []
    except TransientError as error:  # The checks of the bus and the database say why.
        raise Note("It cannot be checked without both the bus and the database.") from error
    if stuck:
        raise PermanentError(f"{' '.join(stuck)} Check that it runs: its log and its /readyz have the cause.")
    return "Events are applied and published as they come."


async def _check_artifact_store(settings: Settings) -> str:
    name = f"doctor-{uuid.uuid4().hex}"
    try:
        async with open_artifacts(settings) as artifacts:
            await artifacts.backend.put_bytes(name, b"test")
            if await artifacts.backend.get_bytes(name) != b"test":
                raise PermanentError("What was written did not come back")
            await artifacts.backend.delete(name)
    except TiltyardError as error:
        raise PermanentError(f"{str(error).rstrip('.')}. Check TILTYARD_ARTIFACT_URL and AWS_ENDPOINT_URL.") from error
    return f"{artifacts.backend.location} can be written, read and cleared."


async def _check_gateway(settings: Settings) -> str:
    if not (settings.url or connection_file(settings).exists()):
        raise Note("Not running. Start it with `tiltyard up`, or set TILTYARD_URL.")
    connection = find_connection(settings)
    headers = {"Authorization": f"Bearer {connection.api_key}"}
    async with httpx.AsyncClient(base_url=connection.url, headers=headers) as http:
        for path in ("/readyz", "/v1/models"):
            try:
                response = await http.get(path)
            except httpx.HTTPError as error:
                raise PermanentError(f"{connection.url} is not answering. Start it, or check TILTYARD_URL.") from error
            if not response.is_success:
                raise PermanentError(f"{connection.url}{path} answered {response.status_code}: {response.text[:200]}")
    return f"{connection.url} is ready, and takes the key."


async def _check_webhooks(settings: Settings) -> str:
    """The notifier is asked even if no URL is set here, since it may be the only service that has them."""
    statuses = []
    if settings.nats_url or connection_file(settings).exists():
        with suppress(TransientError):  # The check of the bus says why.
            async with Bus.connect(find_nats_url(settings), "doctor", patience=3) as bus:
                statuses = await fetch_webhook_statuses(bus)
    if not statuses and settings.webhook_urls:
        raise Note("No notifier has the URLs. Start `tiltyard up` or `tiltyard run notifier` with them.")
    if not statuses:
        return "None is set."
    if failures := describe_failures(statuses):
        raise PermanentError(f"{failures} Check the receiver, and that entry of TILTYARD_WEBHOOK_URLS.")
    if not all(status.signed for status in statuses):
        raise Note("Posts are not signed. Set TILTYARD_WEBHOOK_SECRET, so that receivers can verify them.")
    return f"The notifier has {len(statuses)}, and no post is failing."


async def _check_judge(settings: Settings) -> str:
    [prompt, *_] = load_prompts(settings).prompts
    if settings.ff_judge_url:
        async with httpx.AsyncClient(timeout=TIMEOUT) as http:
            [verdict] = await GuardJudge(http, settings.ff_judge_url, settings).judge([Case(prompt, "Good morning!")])
        if isinstance(verdict, Unreadable):
            raise PermanentError(f"The guard answered {verdict.answer[:100]!r}. Check TILTYARD_FF_JUDGE_FORMAT.")
        return f"{settings.ff_judge} gives verdicts."
    async with open_snapshot(settings.safety_repo, None, settings) as snapshot:
        await check_classifier(snapshot)
    hub = ", and so is the hub" if snapshot.commit else ""
    return f"{settings.ff_judge} is within reach{hub}."


async def _try_command(*command: str) -> tuple[bool, str]:
    """Run a command, and return whether it succeeded and its last line, or how it ended if it printed none."""
    async with start_child(with_lifeline(command)) as child:
        ending = await child.wait()
    last_line = child.lines[-1] if child.lines else ending
    return child.status == 0, last_line


async def _check_gpus(settings: Settings) -> str:
    if settings.runtime == "kserve":
        from tiltyard_deployer.runtimes.kserve.api_client import open_cluster

        async with open_cluster(settings.kube_namespace) as cluster:
            services = await cluster.services({})
        return f"KServe places the models, and has {len(services)} in {settings.kube_namespace}."
    gpus = await asyncio.to_thread(find_gpus, settings)
    if not gpus:
        if settings.device == "cuda":
            raise PermanentError("nvidia-smi shows no GPU. Install the driver, or set TILTYARD_DEVICE to auto.")
        return "None is in use, so models run on the CPU."
    script = "import torch; print(torch.ones(2).cuda().sum().item())"
    worked, output = await _try_command(sys.executable, "-P", "-c", script)
    if not worked:
        raise PermanentError(f"torch cannot use them ({output}). Install a CUDA build of torch that suits the driver.")
    return ", ".join(f"{gpu.name} ({gpu.memory / 1e9:.0f} GB)" for gpu in gpus) + "."


async def _check_completions_server(settings: Settings) -> str:
    program = shlex.split(settings.server_command)[0]
    on_gpu = bool(await asyncio.to_thread(find_gpus, settings))
    advice = "Install it on the PATH, in an environment of its own, or correct TILTYARD_SERVER_COMMAND."
    if not uses_completions_server(settings, on_gpu):
        if on_gpu and settings.engine == "auto":
            raise Note(f"{program} is not installed, so torch serves, more slowly. {advice}")
        return "None is needed: the torch engine serves."
    if not shutil.which(program):
        raise PermanentError(f"{program} does not run (it is not installed). {advice}")
    worked, output = await _try_command(program, "--version")
    if not worked:
        raise PermanentError(f"{program} does not run ({output}). {advice}")
    return f"{Path(program).name} runs ({output})."


CHECKS: dict[str, Callable[[Settings], Awaitable[str]]] = {
    "folders": _check_folders,
    "bus": _check_bus,
    "database": _check_database,
    "event flow": _check_event_flow,
    "artifacts": _check_artifact_store,
    "gateway": _check_gateway,
    "webhooks": _check_webhooks,
    "safety judge": _check_judge,
    "GPUs": _check_gpus,
    "vLLM": _check_completions_server,
}


async def run_checks(settings: Settings) -> list[Finding]:
    configure_logging("error", io.StringIO())
    return list(await asyncio.gather(*(_run_check(part, settings) for part in CHECKS)))


async def _run_check(part: str, settings: Settings) -> Finding:
    try:
        async with asyncio.timeout(TIMEOUT):
            detail = await CHECKS[part](settings)
    except TimeoutError:
        return Finding(part=part, state="failed", detail=f"No answer in {TIMEOUT} s. Check the network.")
    except Note as note:
        return Finding(part=part, state="note", detail=one_line(note))
    except Exception as error:
        return Finding(part=part, state="failed", detail=one_line(error))
    return Finding(part=part, state="ok", detail=detail)
