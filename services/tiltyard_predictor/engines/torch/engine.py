"""One thread owns the model, and repeats a step: schedule, run, record. Requests join and leave between steps."""

import asyncio
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import InvalidStateError
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from tiltyard_predictor.candidates import Generation
from tiltyard_predictor.engines.torch.batch import Piece, Runner
from tiltyard_predictor.engines.torch.loader import Runners
from tiltyard_predictor.engines.torch.prefix_cache import Prefixes
from tiltyard_predictor.engines.torch.sampler import draws, next_tokens
from tiltyard_predictor.engines.torch.scheduler import Request, Scheduler


@contextmanager
def _failing(*requests: Request) -> Iterator[None]:
    """An error fails these requests, and no others."""
    try:
        yield
    except Exception as error:
        for request in requests:
            with suppress(InvalidStateError):  # Given up by its caller.
                request.done.set_exception(error)


class TorchEngine:
    def __init__(self, runners: Runners, vocabulary: int, prefix_bytes: int) -> None:
        self.device = runners.device.type
        self.description = runners.describe()
        self.context_length = runners.stock.reach
        self._runners = runners
        self._vocabulary = vocabulary
        self._prefixes = Prefixes(prefix_bytes)
        self._scheduler = Scheduler(runners.step_tokens, self._begin)
        self._arrivals: queue.SimpleQueue[Request] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def generate(self, generation: Generation) -> None:
        request = Request(generation, in_pieces=self._runner_of(generation).shares_prefixes)
        self._arrivals.put(request)
        await asyncio.wrap_future(request.done)

    def _runner_of(self, generation: Generation) -> Runner:
        return self._runners.reaching(len(generation.prompt) + generation.params.max_output_tokens)

    @torch.inference_mode()
    def _work(self) -> None:
        requests = self._scheduler
        while True:
            while not (requests.requests and self._arrivals.empty()):
                requests.requests.append(self._arrivals.get())
            with _failing(*requests.requests):
                self._step()

    def _step(self) -> None:
        scheduled = self._scheduler.schedule()
        for runner in {self._runner_of(request.generation) for request in scheduled}:
            pieces = {request: p for request, p in scheduled.items() if self._runner_of(request.generation) is runner}
            with _failing(*pieces):
                logits = runner.run(list(pieces.values())).split([piece.wanted for piece in pieces.values()])
                for (request, piece), own in zip(pieces.items(), logits, strict=True):
                    with _failing(request):
                        self._record(request, piece, own)

    def _begin(self, request: Request) -> None:
        with _failing(request):
            generation, memory = request.generation, request.memory
            self._runner_of(generation).allocate(memory)
            if request.in_pieces:
                known, slab = self._prefixes.find(generation.prompt)
                if known:
                    memory.prompt[:, :, :, :known] = slab[:, :, :, :known]
                request.read = generation.cached_tokens = known

    def _record(self, request: Request, piece: Piece, logits: Tensor) -> None:
        generation, numbers = request.generation, request.unfinished
        if not piece.candidates:
            request.read += len(piece.tokens)
            if not piece.wanted:
                return
            if request.in_pieces:
                self._prefixes.keep(generation.prompt, request.memory.prompt)
        candidates = [generation.candidates[number] for number in numbers]
        said = [candidate.tokens for candidate in candidates]
        chances = draws(generation.seed, len(said[0]), len(generation.candidates))[numbers]
        rows = logits.expand(len(candidates), -1)
        tokens = next_tokens(rows, self._vocabulary, generation.prompt, said, generation.params, chances)
        for candidate, (token, log_probability) in zip(candidates, tokens, strict=True):
            candidate.add(token, log_probability)
        generation.on_progress()
        if not request.unfinished:
            request.done.set_result(None)
