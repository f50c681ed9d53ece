"""What the predictor needs of an engine."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from tiltyard_predictor.candidates import Generation
from tiltyard_predictor.lru_cache import Sized


class Engine(Protocol):
    device: str
    description: str
    context_length: int

    def open_adapter(self, name: str, folder: Path) -> AbstractAsyncContextManager[Sized]:
        """Loads a LoRA adapter for as long as the block runs. The same name always has the same weights."""

    async def generate(self, generation: Generation) -> None:
        """Fills in the candidates, and returns when all are finished. Cancelling it frees the request's place."""
