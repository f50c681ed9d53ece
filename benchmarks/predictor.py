"""Best-of-8 through the predictor's HTTP route, against transformers and against llama.cpp's server (LLAMA_SERVER)."""

import asyncio
import json
import os
import secrets
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import httpx
import psutil
import torch

from benchmarks.limits import Limits
from benchmarks.llama_cpp import write_gguf
from benchmarks.peers import Timed, llama_server, time_transformers
from benchmarks.reporting import report
from tiltyard import Conversation, GenerationParams, Message, ModelSubmission
from tiltyard_deployer.runtimes.command_lines import predictor_command
from tiltyard_modeling.loader import load_tokenizer
from tiltyard_modeling.prompt_builder import build_prompt
from tiltyard_modeling.tokenization import PromptEncoder
from tiltyard_process.child import start_child
from tiltyard_profiler.workload import long_chat
from tiltyard_protocols.predictor import TOKEN_VARIABLE, PredictRequest, PredictResponse
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_standalone
from tiltyard_service.http_server import listen, url_of
from tiltyard_settings import Settings, load_settings

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": 5, "HuggingFaceTB/SmolLM2-360M-Instruct": 3}
"""And the number of rounds."""
THREADS = 2
PARAMS = GenerationParams(stopping_words=[])
SHORT = GenerationParams(stopping_words=[], max_input_tokens=128, max_output_tokens=4)


@dataclass
class Served:
    http: httpx.AsyncClient
    process: psutil.Process
    encoder: PromptEncoder

    def chat(self, tokens: int) -> tuple[Conversation, list[int]]:
        """Exactly so many tokens, and new from the first word of its persona on."""
        chat = long_chat(secrets.randbits(32), tokens)
        while (missing := tokens - len(ids := build_prompt(self.encoder, chat, None, 10**6).ids)) != 0:
            shorter = {"chat_history": chat.chat_history[2:]}
            chat = chat.model_copy(update=shorter if missing < 0 else {"memory": chat.memory + " so" * missing})
        return chat, ids

    async def ask(self, chat: Conversation, params: GenerationParams = PARAMS) -> tuple[float, PredictResponse]:
        prediction = PredictRequest(conversation=chat, generation_params=params, ignore_eos=True)
        started = time.perf_counter()
        reply = PredictResponse.model_validate_json(
            (await self.http.post("/predict", json=prediction.model_dump())).content
        )
        assert reply.usage and reply.usage.completion_tokens == params.best_of * params.max_output_tokens
        return time.perf_counter() - started, reply

    async def two_turns(self, chat: Conversation) -> tuple[float, float]:
        """The second turn adds the reply and a message, and is allowed the room for them."""
        cold, reply = await self.ask(chat)
        assert reply.usage and (reply.usage.prompt_tokens, reply.cached_tokens) == (PARAMS.max_input_tokens, 0)
        turn = [Message(sender="Bot", message=reply.model_output), Message(sender="user", message="Go on. What then?")]
        longer = chat.model_copy(update={"chat_history": chat.chat_history + turn})
        return cold, (await self.ask(longer, PARAMS.model_copy(update={"max_input_tokens": 2048})))[0]

    async def at_once(self, clients: int, requests: int) -> float:
        """Seconds for all the requests."""
        chats = [self.chat(PARAMS.max_input_tokens)[0] for _ in range(requests)]

        async def talk() -> None:
            while chats:
                await self.ask(chats.pop())

        started = time.perf_counter()
        await asyncio.gather(*(talk() for _ in range(clients)))
        return time.perf_counter() - started

    async def memory(self, params: GenerationParams) -> list[float]:
        """In MB, after each of 200 requests."""
        sizes = []
        for _ in range(200):
            await self.ask(self.chat(params.max_input_tokens)[0], params)
            sizes.append(self.process.memory_info().rss / 1e6)
        return sizes


@asynccontextmanager
async def _serving(artifact: Path, settings: Settings) -> AsyncIterator[Served]:
    with listen("127.0.0.1", 0) as listener:
        command = predictor_command(artifact, None, listener.fileno(), None, settings)
        environment, headers = {TOKEN_VARIABLE: "key", "OMP_NUM_THREADS": str(THREADS)}, {"Authorization": "Bearer key"}
        async with (
            start_child(command, environment=environment, pass_fds=[listener.fileno()]),
            httpx.AsyncClient(base_url=url_of(listener), headers=headers, timeout=None, trust_env=False) as http,
        ):
            print(f"On {(await http.get('/readyz')).json()['engine']}")
            [process] = [child for child in psutil.Process().children() if child.cmdline() == command]
            served = Served(http, process, PromptEncoder(load_tokenizer(artifact)))
            await served.ask(served.chat(SHORT.max_input_tokens)[0], SHORT)
            yield served


async def _measure(
    served: Served, original: Path, rounds: int, stock: float, llama: Timed | None, headline: bool
) -> None:
    """The machine's speed drifts, so each round times all that is compared."""
    config, limits = json.loads((original / "config.json").read_text()), Limits(THREADS)
    colds, nexts, peers, leasts = [], [], [], []
    for _ in range(rounds):
        chat, ids = served.chat(PARAMS.max_input_tokens)
        peers += [await llama(ids)] if llama else []
        leasts.append(limits.seconds(config, len(ids), PARAMS.best_of, PARAMS.max_output_tokens))
        cold, following = await served.two_turns(chat)
        colds.append(cold)
        nexts.append(following)
    ours, share = median(colds), median(nexts) / median(colds)

    def show(what: str, figure: str, target: str, met: bool) -> None:
        report(f"  {what}", figure, target * headline, met)

    report("  A cold turn", f"{ours:.2f} s (from {min(colds):.2f} to {max(colds):.2f})")
    show("Against transformers' generate", f"{stock / ours:.1f} times ({stock:.1f} s)", "8", stock / ours >= 8)
    if peers:
        show(
            "Against llama.cpp",
            f"{median(peers) / ours:.2f} times ({median(peers):.2f} s)",
            "2",
            median(peers) / ours >= 2,
        )
    report("  Time over the arithmetic limit", f"{ours / median(leasts):.2f} ({median(leasts):.2f} s)")
    show("The next turn", f"{share:.0%} of a cold one ({median(nexts):.2f} s)", "60%", share <= 0.6)
    turns = [(clients, await served.at_once(clients, 4)) for clients in (1, 4, 4, 1) * (2 if headline else 1)]
    one, four = (sum(seconds for clients, seconds in turns if clients == count) for count in (1, 4))
    show("Throughput of four clients over one's", f"{one / four:.2f}", "1", one >= four)
    sizes = await served.memory(PARAMS if headline else SHORT)
    early, late = max(sizes[:100]), max(sizes[100:])
    show("Peak memory in requests 1-100, and 101-200", f"{early:.0f} and {late:.0f} MB", "flat", late <= 1.02 * early)


async def _model(repo: str, rounds: int, root: Path) -> None:
    settings = load_settings(device="cpu")
    async with AsyncExitStack() as stack:
        source = await stack.enter_async_context(open_source(repo, None, None, settings))
        for profile in ("s0", "q4"):
            wanted = ModelSubmission.model_validate({"model_repo": repo, "quantization_profile": profile})
            await quantize_standalone(wanted, root / profile, settings, asyncio.Queue[str]().put, check_damage=False)
        original, llama = source.base.folder, None
        stock = time_transformers(original, list(range(100, 100 + PARAMS.max_input_tokens)), PARAMS)
        if program := os.environ.get("LLAMA_SERVER"):
            model = write_gguf(original, root / "q8_0.gguf", q8_0=True)
            llama = await stack.enter_async_context(llama_server(program, model, PARAMS, THREADS))
        else:
            print("Set LLAMA_SERVER to a llama-server that was built for this CPU, to compare with it.")
        for profile in ("s0", "q4"):
            print(f"{repo} {profile}")
            async with _serving(root / profile, settings) as served:
                await _measure(served, original, rounds, stock, llama, (repo, profile) == (next(iter(MODELS)), "s0"))


def main() -> None:
    torch.set_num_threads(THREADS)
    for repo, rounds in MODELS.items():
        with tempfile.TemporaryDirectory() as root:
            asyncio.run(_model(repo, rounds, Path(root)))
