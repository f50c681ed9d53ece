"""What the gateway sends a predictor. A predictor holds weights only, so the rest travels with each request."""

from pydantic import BaseModel

from tiltyard.chat import Conversation
from tiltyard.generation import Formatter, GenerationParams

TOKEN_VARIABLE = "PREDICTOR_TOKEN"
CANNOT_LOAD = 3
"""The exit status of a predictor that refuses its model. Its last line says why."""


class Prediction(BaseModel, frozen=True):
    conversation: Conversation
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter | None = None
    reward_formatter: Formatter | None = None
    seed: int | None = None
