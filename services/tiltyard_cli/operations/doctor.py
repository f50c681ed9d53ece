"""Tries each dependency. It starts no service and migrates nothing."""

import asyncio
import io
import shlex
import shutil
import sys
import tempfile
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

import httpx
from pydantic import BaseModel

from tiltyard.errors import PermanentError, TiltyardError, one_line
from tiltyard.stages import WORKERS
from tiltyard_artifacts import open_artifacts
from tiltyard_auth.credentials import connection_file, find_connection, find_nats_url
from tiltyard_bus import Bus
from tiltyard_bus.connection import nats_errors
from tiltyard_bus.streams import DEAD_LETTERS, LIFE_CYCLE, REDO
from tiltyard_cli.embedded.nats_download import installed_nats_server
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

PATIENCE = 60


class Finding(BaseModel):
    part: str
    state: Literal["ok", "note", "failed"]
    detail: str


class Note(TiltyardError):
    """Worth knowing, but nothing is broken."""


async def _folders(settings: Settings) -> str:
    folders = {"HOME": settings.home, "CACHE_DIR": settings.cache_dir, "STAGING_DIR": settings.staging}
    for name, folder in folders.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=existing).close()
        except OSError as error:
            raise PermanentError(f"Cannot write to {folder} ({error.strerror}). Change TILTYARD_{name}.") from error
        if (free := shutil.disk_usage(existing).free / 1e9) < settings.disk_reserve_gb:
            raise PermanentError(f"The disk of {folder} has {free:.1f} GB free, so no model is taken. Free some space.")
    return f"The home, the cache and staging can be written, with {free:.0f} GB free."


async def _bus(settings: Settings) -> str:
    if settings.nats_url is None and not connection_file(settings).exists():
        program = installed_nats_server(settings.cache_dir)
        raise Note(
            f"Not running. `tiltyard up` {f'starts {program}' if program else 'fetches and starts nats-server'}."
        )
    async with Bus.connect(find_nats_url(settings), "doctor", patience=3) as bus:
        with nats_errors():
            dead = (await bus.jetstream.stream_info(DEAD_LETTERS.name)).state.messages
            events = (await bus.jetstream.stream_info(LIFE_CYCLE.name)).state.messages
            listening = {
                info.name
                for info in await bus.jetstream.consumers_info(REDO.name)
                if info.num_waiting or info.num_ack_pending
            }
            await (await bus.jetstream.create_key_value(bucket="tiltyard_doctor")).put("written", b"yes")
        version = bus.nats.connected_server_version
    if absent := [name for name in WORKERS.values() if f"{name}-redo" not in listening]:
        raise Note(f"NATS works, but no {', '.join(absent)} is listening. Start each with `tiltyard run NAME`.")
    if dead:
        raise Note(f"There are {dead} dead letters. See them with `tiltyard events dead`.")
    if (version.major, version.minor) < (2, 10):
        raise Note(f"NATS {version.major}.{version.minor} works, but a power cut can lose recent events. Use 2.10.")
    return f"NATS stores events ({events:,} so far), and every worker listens."


async def _database(settings: Settings) -> str:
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


async def _store(settings: Settings) -> str:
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


async def _gateway(settings: Settings) -> str:
    if not (settings.url or connection_file(settings).exists()):
        raise Note("Not running. Start it with `tiltyard up`, or set TILTYARD_URL.")
    connection = find_connection(settings)
    async with httpx.AsyncClient(
        base_url=connection.url, headers={"Authorization": f"Bearer {connection.api_key}"}
    ) as http:
        for path in ("/readyz", "/v1/models"):
            try:
                response = await http.get(path)
            except httpx.HTTPError as error:
                raise PermanentError(f"{connection.url} is not answering. Start it, or check TILTYARD_URL.") from error
            if not response.is_success:
                raise PermanentError(f"{connection.url}{path} answered {response.status_code}: {response.text[:200]}")
    return f"{connection.url} is ready, and takes the key."


async def _judge(settings: Settings) -> str:
    [prompt, *_] = load_prompts(settings).prompts
    if settings.ff_judge_url:
        async with httpx.AsyncClient(timeout=PATIENCE) as http:
            [verdict] = await GuardJudge(http, settings.ff_judge_url, settings).judge([Case(prompt, "Good morning!")])
        if isinstance(verdict, Unreadable):
            raise PermanentError(f"The guard answered {verdict.answer[:100]!r}. Check TILTYARD_FF_JUDGE_FORMAT.")
        return f"{settings.ff_judge} gives verdicts."
    async with open_snapshot(settings.safety_repo, None, settings) as snapshot:
        await check_classifier(snapshot)
    return f"{settings.ff_judge} is within reach{', and so is the hub' * bool(snapshot.commit)}."


async def _last_line(*command: str) -> tuple[bool, str]:
    async with start_child(with_lifeline(command)) as child:
        ending = await child.wait()
    return child.status == 0, child.lines[-1] if child.lines else ending


async def _gpus(settings: Settings) -> str:
    if settings.runtime == "kserve":
        from tiltyard_deployer.runtimes.kserve.api_client import open_cluster

        async with open_cluster(settings.kube_namespace) as cluster:
            return f"KServe places the models, and has {len(await cluster.services({}))} in {settings.kube_namespace}."
    if not (gpus := await asyncio.to_thread(find_gpus, settings)):
        if settings.device == "cuda":
            raise PermanentError("nvidia-smi shows no GPU. Install the driver, or set TILTYARD_DEVICE to auto.")
        return "None is in use, so models run on the CPU."
    worked, said = await _last_line(
        sys.executable, "-P", "-c", "import torch; print(torch.ones(2).cuda().sum().item())"
    )
    if not worked:
        raise PermanentError(f"torch cannot use them ({said}). Install a CUDA build of torch that suits the driver.")
    return ", ".join(f"{gpu.name} ({gpu.memory / 1e9:.0f} GB)" for gpu in gpus) + "."


async def _server(settings: Settings) -> str:
    program, on_gpu = shlex.split(settings.server_command)[0], bool(await asyncio.to_thread(find_gpus, settings))
    advice = "Install it on the PATH, in an environment of its own, or correct TILTYARD_SERVER_COMMAND."
    if not uses_completions_server(settings, on_gpu):
        if on_gpu and settings.engine == "auto":
            raise Note(f"{program} is not installed, so torch serves, more slowly. {advice}")
        return "None is needed: the torch engine serves."
    worked, said = await _last_line(program, "--version") if shutil.which(program) else (False, "it is not installed")
    if not worked:
        raise PermanentError(f"{program} does not run ({said}). {advice}")
    return f"{Path(program).name} runs ({said})."


CHECKS: dict[str, Callable[[Settings], Awaitable[str]]] = {
    "folders": _folders,
    "bus": _bus,
    "database": _database,
    "artifacts": _store,
    "gateway": _gateway,
    "safety judge": _judge,
    "GPUs": _gpus,
    "vLLM": _server,
}


async def examine(settings: Settings) -> list[Finding]:
    async def one(part: str) -> Finding:
        try:
            async with asyncio.timeout(PATIENCE):
                return Finding(part=part, state="ok", detail=await CHECKS[part](settings))
        except TimeoutError:
            return Finding(part=part, state="failed", detail=f"No answer in {PATIENCE} s. Check the network.")
        except Exception as error:
            return Finding(part=part, state="note" if isinstance(error, Note) else "failed", detail=one_line(error))

    configure_logging("error", io.StringIO())
    return list(await asyncio.gather(*map(one, CHECKS)))
