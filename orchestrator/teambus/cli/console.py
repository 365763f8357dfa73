"""What the commands share: their options, their event loop, and how they print."""

import codecs
import functools
import json
import re
import sys
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, ParamSpec

import typer

from teambus.local import loop
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import MAX_BODY_BYTES, check_labels, check_size
from teambus_protocol.schema.text import json_text, printable

P = ParamSpec("P")

AppName = Annotated[str, typer.Argument(metavar="APP", help="file.py[:name] or module[:name].")]
TeamName = Annotated[str, typer.Argument(metavar="TEAM")]
Nats = Annotated[
    str | None, typer.Option("--nats", metavar="URL", help="The bus. By default NATS_URL, then ./.teambus.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, metavar="S", help="Stop waiting after this long. The task goes on.")
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="A session's label. Repeatable.")
]
User = Annotated[str | None, typer.Option("--user", metavar="ID", help="The user whose task it is.")]

_NOT_ASCII = re.compile(r"[^\x00-\x7e]")
_OBEYED_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def command(function: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        loop.run(function(*args, **kwargs))

    return run


def say(line: str) -> None:
    """Progress and errors go to stderr."""
    print(printable(line), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    text = json_text(value)
    escaped = _OBEYED_IN_JSON if codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8" else _NOT_ASCII
    print(escaped.sub(lambda found: json.dumps(found[0]).strip('"').replace("\x7f", "\\u007f"), text), flush=True)


def labels_from(given: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, equals, value in (text.partition("=") for text in given or ()):
        if not equals:
            raise InvalidInput(f"The label {name!r} has no value. Write it as --label customer=42.")
        if labels.setdefault(name, value) != value:
            raise InvalidInput(f"The label {name!r} is given twice, and a session has only one value for it.")
    return check_labels(labels)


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


def check_address(host: str) -> str:
    """To a socket the empty address means every interface, and an unset shell variable gives one."""
    if not host.strip():
        raise typer.BadParameter("It is empty. Give an address, such as 127.0.0.1, or 0.0.0.0 for every interface.")
    return host
