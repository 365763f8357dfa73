"""Our logger: readable on a terminal, JSON otherwise, always on stderr.

It leaves structlog's global configuration alone, because that belongs to the user's program.
"""

import logging
import os
import sys
from contextvars import ContextVar
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.text import encodable, printable

if TYPE_CHECKING:
    from structlog.typing import EventDict

LEVEL_VARIABLE = "TEAMBUS_LOG"

_subject: ContextVar[dict[str, str] | None] = ContextVar("subject", default=None)


class Logger:
    """structlog is imported for the first line that is written, since many processes never write one."""

    def __init__(self, level: int) -> None:
        self._level = level

    def debug(self, event: str, **fields: Any) -> None:
        self._log(logging.DEBUG, event, fields)

    def info(self, event: str, **fields: Any) -> None:
        self._log(logging.INFO, event, fields)

    def warning(self, event: str, **fields: Any) -> None:
        self._log(logging.WARNING, event, fields)

    def error(self, event: str, **fields: Any) -> None:
        self._log(logging.ERROR, event, fields)

    def exception(self, event: str, **fields: Any) -> None:
        self._log(logging.ERROR, event, fields | {"exc_info": True})

    def _log(self, level: int, event: str, fields: dict[str, Any]) -> None:
        if level >= self._level:
            self._structlog.log(level, event, **(_subject.get() or {}) | fields)

    @cached_property
    def _structlog(self) -> Any:
        import structlog

        terminal = sys.stderr.isatty()
        processors: list[Any] = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if terminal else "iso", utc=not terminal),
            # Tracebacks are plain text: the richer kinds print local variables, and with them secrets.
            structlog.processors.format_exc_info,
            _defuse,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback) if terminal else _as_json,
        ]
        return structlog.wrap_logger(_Stderr(), processors, structlog.make_filtering_bound_logger(0), dict).bind()


@cache
def log() -> Logger:
    name = os.environ.get(LEVEL_VARIABLE) or "warning"
    if (level := logging.getLevelNamesMapping().get(name.upper())) is None:
        raise InvalidInput(f"{LEVEL_VARIABLE} is {name!r}. Set it to debug, info, warning or error.")
    return Logger(level)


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
