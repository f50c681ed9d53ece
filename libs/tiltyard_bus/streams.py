"""The streams, and the subjects that each one keeps."""

from dataclasses import dataclass

TIMEOUT = 5.0
"""The seconds that JetStream may take to answer."""
BUCKET_PREFIX = "tiltyard_"
BUCKET_STREAM_PREFIX = f"KV_{BUCKET_PREFIX}"


@dataclass(frozen=True)
class Stream:
    name: str
    prefixes: tuple[str, ...]
    max_age: float | None = None
    max_bytes: int | None = None


LIFE_CYCLE = Stream(
    "TILTYARD_LIFE_CYCLE", ("submission", "model", "service", "stress", "score", "action", "evaluation", "stage")
)
VOTES = Stream("TILTYARD_VOTES", ("battle",))
DEAD_LETTERS = Stream("TILTYARD_DEAD_LETTERS", ("dead",))
SAMPLES = Stream("TILTYARD_SAMPLES", ("sample",), max_age=3600, max_bytes=64 * 2**20)
REDO = Stream("TILTYARD_REDO", ("redo",), max_age=7 * 86400)
STREAMS = (LIFE_CYCLE, VOTES, DEAD_LETTERS, SAMPLES, REDO)

_BY_PREFIX = {prefix: stream for stream in STREAMS for prefix in stream.prefixes}


def stream_of(subject: str) -> Stream:
    return _BY_PREFIX[subject.partition(".")[0]]
