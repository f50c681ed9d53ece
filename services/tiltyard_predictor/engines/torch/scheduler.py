"""Decides what each step works on. Knows no tensors."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from tiltyard_predictor.candidates import Generation
from tiltyard_predictor.engines.torch.batch import Memory, Piece
from tiltyard_protocols.predictor import BATCH_TOKENS

MOST_CANDIDATES = 64
BACKGROUND_SHARE = 8
"""While live chats are under way, background work gets one step in this many."""


@dataclass(eq=False)
class Request:
    generation: Generation
    in_pieces: bool
    """Whether its prompt may be read over several steps."""
    done: Future[None] = field(default_factory=Future)
    read: int = 0
    memory: Memory = field(init=False)

    def __post_init__(self) -> None:
        generation = self.generation
        self.memory = Memory(len(generation.prompt), len(generation.candidates), generation.params.max_output_tokens)

    @property
    def unfinished(self) -> list[int]:
        return [number for number, candidate in enumerate(self.generation.candidates) if not candidate.finish_reason]

    @property
    def tokens(self) -> int:
        """How many keys it keeps at most."""
        prompts = 1 if self.in_pieces else self.memory.candidates
        return prompts * self.memory.prompt_length + self.memory.candidates * self.memory.longest_reply


class Scheduler:
    def __init__(self, step_tokens: int, begin: Callable[[Request], None]) -> None:
        """`begin` is called when a request's prompt is about to be read. It may set how much is `read` already."""
        self.requests: list[Request] = []
        self._running: set[Request] = set()
        self._step_tokens = step_tokens
        self._begin = begin
        self._steps = 0

    def schedule(self) -> dict[Request, Piece]:
        """A token for each unfinished candidate, and as much of the oldest unread prompts as the step has room for."""
        self.requests = [request for request in self.requests if not request.done.done()]
        self._running.intersection_update(self.requests)
        self._steps += 1
        live = [request for request in self.requests if not request.generation.background]
        chosen = live if live and self._steps % BACKGROUND_SHARE else self.requests
        pieces = {request: _writing(request) for request in chosen if request.read == request.memory.prompt_length}
        room = self._step_tokens - sum(len(piece.tokens) for piece in pieces.values())
        queue_moves = True
        for request in sorted(chosen, key=lambda request: request.generation.background):
            if request in pieces or room <= 0:
                continue
            if request not in self._running:
                if not (queue_moves := queue_moves and self._has_room_for(request)):
                    continue
                self._running.add(request)
                self._begin(request)
            if not request.done.done():
                end = request.read + room if request.in_pieces else None
                pieces[request] = Piece(request.memory, request.read, request.generation.prompt[request.read : end])
                room -= len(pieces[request].tokens)
        return pieces

    def _has_room_for(self, request: Request) -> bool:
        """One that is too large by itself runs alone. A live chat never waits for background work to end."""
        others = [other for other in self._running if request.generation.background or not other.generation.background]
        return not others or (
            sum(len(one.unfinished) for one in (*others, request)) <= MOST_CANDIDATES
            and sum(one.tokens for one in (*others, request)) <= BATCH_TOKENS
        )


def _writing(request: Request) -> Piece:
    candidates = [request.generation.candidates[number] for number in request.unfinished]
    position = request.memory.prompt_length + len(candidates[0].tokens) - 1
    return Piece(request.memory, position, [candidate.tokens[-1] for candidate in candidates], request.unfinished)
