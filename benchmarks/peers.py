"""The engines that the predictor is compared with. Each gets the same token ids, and generates as many tokens."""

import asyncio
import os
import shlex
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import torch

from tiltyard import GenerationParams
from tiltyard_modeling.loader import load_causal_model
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_service.http_server import listen

TimeRequest = Callable[[list[int]], Awaitable[float]]
"""Sends a prompt's token ids, and returns the seconds that the answer took."""

_OPENMP_DEFAULTS = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200"}
"""Our own children lower these."""
_LLAMA_CPP_VARIANTS = (["--kv-unified", "-fa", "on"], ["--kv-unified", "-fa", "off"], ["-fa", "on"], ["-fa", "off"])


def time_transformers(folder: Path, prompt: list[int], params: GenerationParams) -> float:
    model = load_causal_model(folder, torch.device("cpu"))
    ids = torch.tensor([prompt])
    options = {"do_sample": True, "top_k": params.top_k, "num_return_sequences": params.best_of}
    model.generate(ids[:, :8], max_new_tokens=2, **options)
    length = params.max_output_tokens
    started = time.perf_counter()
    out = model.generate(
        ids, attention_mask=torch.ones_like(ids), min_new_tokens=length, max_new_tokens=length, **options
    )
    assert out.shape == (params.best_of, len(prompt) + length)
    return time.perf_counter() - started


@asynccontextmanager
async def llama_server(program: str, model: Path, params: GenerationParams, threads: int) -> AsyncIterator[TimeRequest]:
    """Runs llama.cpp's server with the fastest of its kinds of cache and attention, as one request to each shows."""
    context = params.best_of * (params.max_input_tokens + 2 * params.max_output_tokens)
    command = [program, "-m", str(model), "-t", str(threads), "-np", str(params.best_of), "-c", str(context)]
    command += ["--cache-ram", "0"]
    trials = []
    for variant in _LLAMA_CPP_VARIANTS:
        async with _serving([*command, *variant], params) as time_request:
            trials.append(await time_request(list(range(100, 100 + params.max_input_tokens))))
    best = _LLAMA_CPP_VARIANTS[trials.index(min(trials))]
    print(f"llama.cpp runs with {' '.join(best)} (trials: {', '.join(f'{t:.1f}' for t in trials)} s)")
    async with _serving([*command, *best], params) as time_request:
        yield time_request


@asynccontextmanager
async def _serving(command: list[str], params: GenerationParams) -> AsyncIterator[TimeRequest]:
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    async with _listening([*command, "--host", "127.0.0.1", "--port", str(port)], port, _OPENMP_DEFAULTS) as http:
        yield partial(_time_completion, http, params=params)


@asynccontextmanager
async def _listening(command: list[str], port: int, environment: dict[str, str]) -> AsyncIterator[httpx.AsyncClient]:
    async with (
        start_child(with_lifeline(command), environment=environment, lines=deque(maxlen=200)) as child,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as http,
    ):
        while True:
            assert child.status is None, "\n".join(child.lines)
            with suppress(httpx.TransportError):
                if (await http.get("/health")).is_success:
                    break
            await asyncio.sleep(0.1)
        yield http


async def _time_completion(
    http: httpx.AsyncClient, prompt: list[int], params: GenerationParams, **fields: str
) -> float:
    request = {"prompt": prompt, "n": params.best_of, "max_tokens": params.max_output_tokens, "ignore_eos": True}
    sampling = {"temperature": 1, "top_k": params.top_k, "top_p": 1, "min_p": 0}
    started = time.perf_counter()
    answer = await http.post("/v1/completions", json=request | sampling | fields)
    assert [choice["finish_reason"] for choice in answer.json()["choices"]] == ["length"] * params.best_of
    return time.perf_counter() - started


@asynccontextmanager
async def vllm_server(
    program: str, model: Path, adapters: dict[str, Path], params: GenerationParams, threads: int
) -> AsyncIterator[Callable[[list[int], str], Awaitable[float]]]:
    """Runs vLLM's CPU build, compiled. What it yields also takes the name of an adapter, or `base`."""
    with listen("127.0.0.1", 0) as probe:
        port = probe.getsockname()[1]
    command = [program, "serve", str(model), "--host", "127.0.0.1", "--port", str(port), "--served-model-name", "base"]
    command += ["--max-model-len", "2048", "--kv-cache-memory-bytes", "4G", "--generation-config", "vllm"]
    command += shlex.split(os.environ.get("VLLM_OPTIONS", ""))
    if adapters:
        command += ["--enable-lora", "--max-loras", str(len(adapters)), "--lora-modules"]
        command += [f"{name}={folder}" for name, folder in adapters.items()]
    environment = {"OMP_NUM_THREADS": str(threads), "VLLM_NO_USAGE_STATS": "1", **_OPENMP_DEFAULTS}
    async with _listening(command, port, environment) as http:

        async def time_request(prompt: list[int], name: str) -> float:
            return await _time_completion(http, prompt, params, model=name)

        warm_up = params.model_copy(update={"max_output_tokens": 4})
        await _time_completion(http, list(range(100, 228)), warm_up, model=next(iter(adapters), "base"))
        yield time_request
