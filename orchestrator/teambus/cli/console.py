"""What the commands share: their options, their event loop, and how they print."""

import contextlib
import functools
import re
import sys
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar

import msgspec
import typer

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import MAX_BODY_BYTES, check_size
from teambus_protocol.schema.text import one_line, printable

if TYPE_CHECKING:
    from teambus.client.client import Client

P = ParamSpec("P")
T = TypeVar("T")

AppName = Annotated[str, typer.Argument(metavar="APP", help="file.py[:name] or module[:name].")]
TeamName = Annotated[str, typer.Argument(metavar="TEAM")]
Nats = Annotated[
    str | None, typer.Option("--nats", metavar="URL", help="The bus. By default NATS_URL, then ./.teambus.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, metavar="S", help="Stop waiting after this long. The task goes on.")
]
Limit = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]
Search = Annotated[str, typer.Option(help="Only those that hold this text.")]

_OBEYED_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def command(function: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        from teambus.local import loop

        loop.run(function(*args, **kwargs))

    return run


def connected(url: str | None) -> "Client":
    from teambus.client.client import Client

    return Client(url)


def say(line: str) -> None:
    """Progress and errors go to stderr."""
    print(printable(line), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    text = msgspec.json.encode(value).decode()
    print(_OBEYED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text), flush=True)


def print_rows(rows: Sequence[T], as_json: bool, columns: dict[str, Callable[[T], object]], *, none: str) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    elif not rows:
        say(none)
    else:
        table = [list(columns), *([one_line(str(cell(row)), 256) for cell in columns.values()] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


async def first(limit: int, items: AsyncGenerator[T, None]) -> list[T]:
    found: list[T] = []
    async with contextlib.aclosing(items):
        async for item in items:
            if len(found) == limit > 0:
                say(f"These are the latest {limit}. See more with --limit.")
                break
            found.append(item)
    return found


def clock(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def message_from(text: str) -> str:
    """`-` stands for stdin."""
    if text != "-":
        return text
    data = sys.stdin.buffer.read(MAX_BODY_BYTES + 8)
    try:
        check_size("message", len(data.rstrip(b"\r\n")))
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise InvalidInput(
            f"The message on stdin is not UTF-8 at byte {error.start}. Convert it, with iconv for one."
        ) from None
