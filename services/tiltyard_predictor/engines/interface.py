"""What the predictor needs of an engine."""

from typing import Protocol

from tiltyard_predictor.candidates import Generation


class Engine(Protocol):
    device: str
    description: str
    context_length: int

    async def generate(self, generation: Generation) -> None:
        """Fills in the candidates, and returns when all are finished. Cancelling it frees the request's place."""
