"""Our logger: readable on a terminal, JSON otherwise, always on stderr.

It leaves structlog's global configuration alone, because that belongs to the user's program.
"""

import logging
import os
import sys
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.text import encodable, printable

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger

LEVEL_VARIABLE = "TEAMBUS_LOG"

_subject: ContextVar[dict[str, str] | None] = ContextVar("subject", default=None)


@cache
def log() -> "FilteringBoundLogger":
    import structlog  # Many commands never write a line.

    name, terminal = os.environ.get(LEVEL_VARIABLE) or "warning", sys.stderr.isatty()
    if (level := logging.getLevelNamesMapping().get(name.upper())) is None:
        raise InvalidInput(f"{LEVEL_VARIABLE} is {name!r}. Set it to debug, info, warning or error.")
    processors: list[Any] = [
        lambda _logger, _method, fields: (_subject.get() or {}) | fields,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
        # Tracebacks are plain text: the richer kinds print local variables, and with them secrets.
        structlog.processors.format_exc_info,
        _defuse,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback) if terminal else _as_json,
    ]
    return structlog.make_filtering_bound_logger(level)(_Stderr(), processors, {})  # type: ignore[call-arg]


def log_about(**fields: str) -> None:
    """Adds `fields` to every line that the current asyncio task logs from now on."""
    _subject.set(fields)


class _Stderr:
    def msg(self, line: str) -> None:
        # One write for each line, so that the lines of a team's processes do not interleave.
        sys.stderr.write(line + "\n")
        sys.stderr.flush()

    debug = info = warning = error = msg


def _defuse(_logger: object, _method: str, fields: "EventDict") -> "EventDict":
    for key, value in fields.items():
        if isinstance(value, str) and not value.isprintable():
            fields[key] = printable(encodable(value))
    return fields


def _as_json(_logger: object, _method: str, fields: "EventDict") -> str:
    return msgspec.json.encode(fields, enc_hook=repr).decode()
