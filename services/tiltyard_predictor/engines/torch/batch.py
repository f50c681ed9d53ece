"""What a step's batch is made of: a chunk of tokens for each request, and that request's KV cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tiltyard_predictor.engines.torch.adapters import AdaptedRows, Adapter


@dataclass(eq=False)
class KVCache:
    """One generation's keys and values. Its model runner allocates `prompt` and `replies`, and decides their form."""

    prompt_length: int
    candidate_count: int
    max_output_tokens: int
    """How many tokens of each candidate it has slots for at present."""
    adapter: Adapter | None = None
    """The one under which they are computed."""
    prompt: Any = None
    replies: Any = None
    rows: list[int] = field(init=False)
    """The candidates that have slots, in the order of those. Growing leaves out the finished ones."""

    def __post_init__(self) -> None:
        self.rows = list(range(self.candidate_count))

    @property
    def max_positions(self) -> int:
        return self.prompt_length + self.max_output_tokens

    @property
    def reply_slots(self) -> int:
        return len(self.rows) * self.max_output_tokens


@dataclass(frozen=True)
class Chunk:
    """One request's tokens in a step.

    A prefill chunk is a stretch of the prompt, from `position` on.
    A decode chunk is the newest token of each of the `candidates`, which are indices, all at `position`.
    """

    kv_cache: KVCache
    position: int
    tokens: list[int]
    candidates: list[int] = field(default_factory=list)

    @property
    def is_decode(self) -> bool:
        return bool(self.candidates)

    @property
    def logit_rows(self) -> int:
        """How many rows of logits it yields. Of a prompt, only the last token yields one."""
        if self.is_decode:
            return len(self.candidates)
        ends_prompt = self.position + len(self.tokens) == self.kv_cache.prompt_length
        return 1 if ends_prompt else 0

    @property
    def positions(self) -> Sequence[int]:
        if self.is_decode:
            return [self.position] * len(self.tokens)
        return range(self.position, self.position + len(self.tokens))

    @property
    def reply_length(self) -> int:
        """How many tokens each candidate has, with this one."""
        return self.position - self.kv_cache.prompt_length + 1 if self.is_decode else 0

    @property
    def slots(self) -> Sequence[int]:
        """Where the tokens' keys and values go: in `kv_cache.replies` for decode, and else in `kv_cache.prompt`."""
        if not self.is_decode:
            return self.positions
        newest = self.reply_length - 1
        return [self.kv_cache.rows.index(index) * self.kv_cache.max_output_tokens + newest for index in self.candidates]


def logit_rows_first(chunks: Sequence[Chunk]) -> list[Chunk]:
    """Rearranges the same tokens so that the rows that yield logits come first, and keep their order."""
    with_logits = []
    without_logits = []
    for chunk in chunks:
        if chunk.logit_rows == len(chunk.tokens):
            with_logits.append(chunk)
        elif chunk.logit_rows:
            with_logits.append(Chunk(chunk.kv_cache, chunk.kv_cache.prompt_length - 1, chunk.tokens[-1:]))
            without_logits.append(Chunk(chunk.kv_cache, chunk.position, chunk.tokens[:-1]))
        else:
            without_logits.append(chunk)
    return with_logits + without_logits


def adapted_rows(chunks: Sequence[Chunk]) -> list[AdaptedRows]:
    """Finds the rows of each chunk that has an adapter, among those of all the chunks in their order."""
    spans = []
    start = 0
    for chunk in chunks:
        end = start + len(chunk.tokens)
        if chunk.kv_cache.adapter:
            spans.append(AdaptedRows(chunk.kv_cache.adapter, slice(start, end)))
        start = end
    return spans
