"""Started by the deployer, on a socket that the deployer opened; or in a pod, on a port."""

import argparse
import asyncio
import ctypes
import gc
import os
import signal
import socket
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from importlib import import_module
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.lifeline import when_orphaned


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--reward", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--reward-repo", help="Fetched from the hub, in place of --reward")
    parser.add_argument("--reward-commit")
    parser.add_argument("--host", default="0.0.0.0")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--socket", type=int)
    where.add_argument("--port", type=int)
    parser.add_argument("--server", help="A completions server's base, ending in /v1. Without it, torch runs the model")
    parser.add_argument("--kernels", choices=["on", "off"], default="on")
    parser.add_argument("--prefix-cache-gb", type=float, default=0.5)
    parser.add_argument("--queue", type=int, default=64)
    return parser.parse_args()


def _return_free_memory() -> None:
    """Loading frees hundreds of megabytes, which glibc would keep."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _fetched(repo: str, commit: str | None) -> AbstractAsyncContextManager[Path]:
    from tiltyard_hub import open_classifier
    from tiltyard_settings import Settings

    async def say(line: str) -> None:
        print(line)

    return open_classifier(repo, commit, Settings(), say)


async def _serve(arguments: argparse.Namespace) -> None:
    from tiltyard_modeling.loader import choose_device, load_stop_configs, load_tokenizer
    from tiltyard_modeling.reward_model import RewardModel
    from tiltyard_modeling.tokenization import PromptEncoder
    from tiltyard_predictor.app import create_app
    from tiltyard_predictor.candidates import Engine, Stopping
    from tiltyard_predictor.predictor import Predictor
    from tiltyard_protocols.predictor import TOKEN_VARIABLE
    from tiltyard_service.http_server import listen, serve
    from tiltyard_tasks import until_first_ends

    token, folder = os.environ[TOKEN_VARIABLE], arguments.model
    stopping = Stopping(PromptEncoder(load_tokenizer(folder)), load_stop_configs(folder))
    async with AsyncExitStack() as stack:
        if arguments.reward_repo:
            arguments.reward = await stack.enter_async_context(_fetched(arguments.reward_repo, arguments.reward_commit))
        reward = RewardModel(arguments.reward, arguments.device) if arguments.reward else None
        if arguments.server:
            from tiltyard_predictor.engines.remote import open_remote_engine

            engine: Engine = await stack.enter_async_context(
                open_remote_engine(arguments.server, token, folder, stopping)
            )
        else:
            from tiltyard_predictor.engines.torch.engine import TorchEngine
            from tiltyard_predictor.engines.torch.loader import load_runners

            runners = load_runners(folder, choose_device(arguments.device), kernels=arguments.kernels == "on")
            engine = TorchEngine(runners, stopping.encoder.vocabulary, int(arguments.prefix_cache_gb * 1e9))
        _return_free_memory()
        print(f"Serving on {engine.description}")
        app = create_app(Predictor(stopping, engine, reward), token, arguments.queue)
        if arguments.socket is not None:
            return await serve(app, socket.socket(fileno=arguments.socket))
        # A container's first process gets no default handling of signals.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stop := asyncio.Event()).set)
        return await until_first_ends(serve(app, listen(arguments.host, arguments.port)), stop.wait())


def main() -> None:
    if (arguments := _arguments()).socket is not None:
        when_orphaned()  # Before the slow imports.
    from tiltyard_protocols.predictor import CANNOT_LOAD

    with garbage_collection_paused():
        import_module("transformers.modeling_utils" if arguments.server is None else "tiltyard_modeling.reward_model")
        import_module("tiltyard_predictor.app")
    try:
        asyncio.run(_serve(arguments))
    except PermanentError as error:
        print(error)
        sys.exit(CANNOT_LOAD)


main()
