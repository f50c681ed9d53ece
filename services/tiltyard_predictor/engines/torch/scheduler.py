"""Decides what each step works on. There are no tensors here."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from tiltyard_predictor.candidates import Generation
from tiltyard_predictor.engines.torch.batch import Chunk, KVCache
from tiltyard_protocols.predictor import MAX_KV_TOKENS

MAX_CANDIDATES = 64
BACKGROUND_INTERVAL = 8
"""While live chats are under way, background work gets one step in this many."""


@dataclass(eq=False)
class Request:
    """A generation, and how far the engine has got with it."""

    generation: Generation
    shares_prefix: bool
    """Whether its candidates share one copy of the prompt's keys, which may be prefilled over several steps."""
    done: Future[None] = field(default_factory=Future)
    prefilled_tokens: int = 0
    kv_cache: KVCache = field(init=False)

    def __post_init__(self) -> None:
        generation = self.generation
        self.kv_cache = KVCache(len(generation.prompt), len(generation.candidates), generation.params.max_output_tokens)

    @property
    def is_prefilled(self) -> bool:
        return self.prefilled_tokens == self.kv_cache.prompt_length

    @property
    def unfinished(self) -> list[int]:
        """The indices of the candidates that are still decoding."""
        return [index for index, candidate in enumerate(self.generation.candidates) if not candidate.finish_reason]

    @property
    def max_kv_tokens(self) -> int:
        """How many tokens its KV cache holds at most."""
        prompt_copies = 1 if self.shares_prefix else self.kv_cache.candidate_count
        return prompt_copies * self.kv_cache.prompt_length + self.kv_cache.reply_slots


class Scheduler:
    def __init__(self, step_tokens: int, on_admit: Callable[[Request], None]) -> None:
        """`on_admit` is called before a request's first prefill. It may set `prefilled_tokens`, or fail the request."""
        self.requests: list[Request] = []
        self._running: set[Request] = set()
        self._step_tokens = step_tokens
        self._on_admit = on_admit
        self._steps = 0

    def schedule(self) -> dict[Request, Chunk]:
        """Decodes a token for each unfinished candidate, and fills the rest of the step with the oldest prefills."""
        self.requests = [request for request in self.requests if not request.done.done()]
        self._running.intersection_update(self.requests)
        self._steps += 1
        eligible = self._eligible_requests()
        decodes = {request: _decode_chunk(request) for request in eligible if request.is_prefilled}
        token_budget = self._step_tokens - sum(len(chunk.tokens) for chunk in decodes.values())
        prefills = self._schedule_prefills([request for request in eligible if not request.is_prefilled], token_budget)
        return decodes | prefills

    def _eligible_requests(self) -> list[Request]:
        live = [request for request in self.requests if not request.generation.background]
        if not live or self._steps % BACKGROUND_INTERVAL == 0:
            return self.requests
        return live

    def _schedule_prefills(self, requests: list[Request], token_budget: int) -> dict[Request, Chunk]:
        """Live chats go first. Once a request has to wait for room, no later one is admitted ahead of it."""
        chunks = {}
        may_admit = True
        for request in sorted(requests, key=lambda request: request.generation.background):
            if token_budget <= 0:
                break
            if request not in self._running:
                if not may_admit or not self._has_room_for(request):
                    may_admit = False
                    continue
                self._running.add(request)
                self._on_admit(request)
            if not request.done.done():
                chunks[request] = _prefill_chunk(request, token_budget)
                token_budget -= len(chunks[request].tokens)
        return chunks

    def _has_room_for(self, request: Request) -> bool:
        """A request that is too large by itself runs alone. A live chat never waits for background work to end."""
        others = [other for other in self._running if request.generation.background or not other.generation.background]
        if not others:
            return True
        batch = [*others, request]
        candidates = sum(len(member.unfinished) for member in batch)
        kv_tokens = sum(member.max_kv_tokens for member in batch)
        return candidates <= MAX_CANDIDATES and kv_tokens <= MAX_KV_TOKENS


def _prefill_chunk(request: Request, token_budget: int) -> Chunk:
    start = request.prefilled_tokens
    end = start + token_budget if request.shares_prefix else None
    return Chunk(request.kv_cache, start, request.generation.prompt[start:end])


def _decode_chunk(request: Request) -> Chunk:
    unfinished = request.unfinished
    outputs = [request.generation.candidates[index].tokens for index in unfinished]
    position = request.kv_cache.prompt_length + len(outputs[0]) - 1
    return Chunk(request.kv_cache, position, [tokens[-1] for tokens in outputs], unfinished)
