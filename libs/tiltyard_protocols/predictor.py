"""What the gateway sends a predictor, and gets back. A predictor holds weights only, so the rest travels each time."""

from pydantic import BaseModel

from tiltyard.chat import Conversation, Reply
from tiltyard.generation import Formatter, GenerationParams

TOKEN_VARIABLE = "PREDICTOR_TOKEN"
CANNOT_LOAD = 3
"""The exit status of a predictor that refuses its model. Its last line says why."""
MAX_KV_TOKENS = 16384
"""How many tokens' keys and values the running requests have at most. It bounds a predictor's memory."""


class PredictRequest(BaseModel, frozen=True):
    conversation: Conversation
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter | None = None
    reward_formatter: Formatter | None = None
    system_prompt: str | None = None
    share_context: bool = False
    """A preset's limits are not chosen for the model. If its context cannot hold both, prompt and reply share it."""
    seed: int | None = None
    background: bool = False
    """It yields to live chats."""
    ignore_eos: bool = False
    """For benchmarks, which need replies of a known length."""


class PredictResponse(Reply, frozen=True):
    cached_tokens: int = 0
    """The gateway keeps it from callers: it would tell one of them how another's prompt begins."""


class StreamChunk(BaseModel, frozen=True):
    """A line of a streamed response. Pieces of text come first, and last the reply or the failure."""

    text: str = ""
    reply: PredictResponse | None = None
    failure: str | None = None

    def encode(self) -> str:
        return self.model_dump_json(exclude_defaults=True, ensure_ascii=True) + "\n"


class Readiness(BaseModel, frozen=True):
    device: str
    engine: str
