"""The services' own log, for operators. A submission's log is the manager's, and is made of events."""

import logging
from typing import Any, TextIO

import structlog

from tiltyard_process.secrecy import redacted


def configure_logging(level: str, stream: TextIO, form: str = "text") -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    as_json = form == "json" or (form == "auto" and not stream.isatty())
    # A value may quote a user or a model, and `repr` escapes what a terminal would obey.
    text = structlog.dev.ConsoleRenderer(
        colors=stream.isatty(), repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
    )
    render = structlog.processors.JSONRenderer() if as_json else text

    def renderer(logger: Any, method: str, entry: structlog.typing.EventDict) -> str:
        return redacted(str(render(logger, method, entry)))

    # A handler drops a line that it cannot write. On a full disk, logging a failure must not end the loop that retries.
    logging.raiseExceptions = False
    own = logging.Logger("tiltyard")
    own.addHandler(logging.StreamHandler(stream))
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: own,
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=shared))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
