"""Starts a predictor: on a socket that the deployer opened, or in a pod, on a port.

Most imports are late, so that the process watches for its parent's death before it spends seconds on torch.
"""

import argparse
import asyncio
import math
import os
import shutil
import signal
import socket
import sys
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tiltyard.errors import PermanentError
from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.lifeline import when_orphaned

if TYPE_CHECKING:
    from tiltyard_predictor.engines.interface import Engine
    from tiltyard_predictor.stop_words import StopConditions

DRAIN_SECONDS = 24 * 3600
"""In a pod, it is the grace period that limits how long the open requests get after SIGTERM."""


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--verify", metavar="ARTIFACT", help="First check --model against the manifest in it")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--host", default="0.0.0.0")
    address = parser.add_mutually_exclusive_group(required=True)
    address.add_argument("--socket", type=int)
    address.add_argument("--port", type=int)
    parser.add_argument("--server", help="A completions server's base, ending in /v1. Without it, torch runs the model")
    parser.add_argument("--server-socket", help="The Unix socket on which that server listens")
    parser.add_argument("--kernels", choices=["on", "off"], default="on")
    parser.add_argument("--prefix-cache-gb", type=float, default=0.5)
    parser.add_argument("--adapter-cache-gb", type=float, default=0.5)
    parser.add_argument("--reward-cache-gb", type=float, default=math.inf)
    parser.add_argument("--downloads", type=Path, help="A folder of its own for adapters, which the server can read")
    parser.add_argument("--max-length", type=int, help="The most tokens of a prompt and its reply that fit in memory")
    parser.add_argument("--queue", type=int, default=64)
    return parser.parse_args()


async def _open_engine(
    stack: AsyncExitStack, arguments: argparse.Namespace, token: str, stop_conditions: "StopConditions"
) -> "Engine":
    if arguments.server:
        from tiltyard_predictor.engines.remote import open_remote_engine

        remote = open_remote_engine(arguments.server, token, arguments.model, stop_conditions, arguments.server_socket)
        return await stack.enter_async_context(remote)

    from tiltyard_modeling.loader import choose_device
    from tiltyard_predictor.engines.torch.engine import TorchEngine
    from tiltyard_predictor.engines.torch.loader import load_runners

    runners = load_runners(arguments.model, choose_device(arguments.device), kernels=arguments.kernels == "on")
    return TorchEngine(runners, stop_conditions.encoder.vocab_size, int(arguments.prefix_cache_gb * 1e9))


async def _serve(arguments: argparse.Namespace) -> None:
    from tiltyard_clients.predictor import TOKEN_VARIABLE
    from tiltyard_predictor.app import create_app
    from tiltyard_predictor.attachments import AttachmentLoader, load_stop_conditions, return_free_memory
    from tiltyard_predictor.predictor import Predictor
    from tiltyard_predictor.stored_files import verify_download
    from tiltyard_service.http_server import listen, serve

    token = os.environ[TOKEN_VARIABLE]
    if arguments.verify:
        verify_download(arguments.verify, arguments.model)
    stop_conditions = load_stop_conditions(arguments.model)
    if arguments.downloads:
        shutil.rmtree(arguments.downloads, ignore_errors=True)  # What a predictor that was killed has left.
    async with AsyncExitStack() as stack:
        engine = await _open_engine(stack, arguments, token, stop_conditions)
        return_free_memory()
        print(f"Serving on {engine.description}")
        adapter_bytes, reward_bytes = arguments.adapter_cache_gb * 1e9, arguments.reward_cache_gb * 1e9
        attachments = AttachmentLoader(engine, arguments.device, adapter_bytes, reward_bytes, arguments.downloads)
        predictor = Predictor(stop_conditions, engine, attachments, arguments.max_length)
        app = create_app(predictor, token, arguments.queue)
        if arguments.socket is not None:
            await serve(app, socket.socket(fileno=arguments.socket))
        else:
            terminated = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
            await serve(app, listen(arguments.host, arguments.port), terminated, DRAIN_SECONDS)


def main() -> None:
    arguments = _parse_arguments()
    if arguments.socket is not None:
        when_orphaned()  # Before the slow imports.
    else:  # A container's first process gets no default handling of signals.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from tiltyard_bus.protocols.attachments import CORRUPT_MODEL
    from tiltyard_clients.predictor import CANNOT_LOAD
    from tiltyard_predictor.stored_files import CorruptArtifact

    with garbage_collection_paused():
        import_module("transformers.modeling_utils" if arguments.server is None else "tiltyard_modeling.reward_model")
        import_module("tiltyard_predictor.app")
    try:
        asyncio.run(_serve(arguments))
    except PermanentError as error:
        print(error)
        sys.exit(CORRUPT_MODEL if isinstance(error, CorruptArtifact) else CANNOT_LOAD)


main()
