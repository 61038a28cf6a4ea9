"""Structured logs on standard error."""

import logging
import sys
from contextlib import suppress

import structlog


class _Logger(structlog.WriteLogger):
    """A log that cannot be written, as on a full disk, must not stop the pinning."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def configure(level: str, style: str) -> None:
    render: list[structlog.typing.Processor]
    if style == "json":
        render = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # Quoted, so that a name from the cluster cannot drive the terminal.
        render = [structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), *render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: _Logger(sys.stderr),
    )
    # The libraries' own lines are not JSON, and what they say comes back as an error anyway.
    logging.getLogger().addHandler(logging.NullHandler())
