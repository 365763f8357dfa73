"""Our logger: readable on a terminal, JSON otherwise, always on stderr.

It leaves structlog's global configuration alone, because that belongs to the user's program.
"""

import logging
import os
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from teambus_protocol.errors import InvalidInput
from teambus_protocol.text import encodable, printable

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger

LEVEL_VARIABLE = "TEAMBUS_LOG"


class _Stderr:
    def msg(self, line: str) -> None:
        # One write for each line, so that the lines of a team's processes do not interleave.
        sys.stderr.write(line + "\n")
        sys.stderr.flush()

    debug = info = warning = error = critical = msg


@cache
def log() -> "FilteringBoundLogger":
    """The process's logger. structlog is imported on first use, since most commands never log."""
    import structlog

    name = os.environ.get(LEVEL_VARIABLE) or "warning"
    level = logging.getLevelNamesMapping().get(name.upper())
    if level is None:
        raise InvalidInput(f"{LEVEL_VARIABLE} is {name!r}. Set it to debug, info, warning or error.")
    terminal = sys.stderr.isatty()
    processors: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
        # Tracebacks are plain text: the richer kinds print local variables, and with them secrets.
        structlog.processors.format_exc_info,
        _defuse,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback) if terminal else _as_json,
    ]
    wrapper = structlog.make_filtering_bound_logger(level)
    logger: FilteringBoundLogger = structlog.wrap_logger(_Stderr(), processors, wrapper, dict).bind()
    return logger


def log_about(**fields: str) -> None:
    """Adds `fields` to every line that the current asyncio task logs from now on."""
    import structlog

    structlog.contextvars.bind_contextvars(**fields)


def _defuse(_logger: object, _method: str, fields: "EventDict") -> "EventDict":
    return {key: printable(encodable(value)) if isinstance(value, str) else value for key, value in fields.items()}


def _as_json(_logger: object, _method: str, fields: "EventDict") -> str:
    return msgspec.json.encode(fields, enc_hook=repr).decode()
