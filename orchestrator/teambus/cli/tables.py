"""What the commands that list things share."""

import contextlib
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Annotated, TypeVar

import typer

from teambus import Client
from teambus.cli.console import print_json, say
from teambus_protocol.schema.text import one_line

T = TypeVar("T")
AnyTeam = Annotated[str | None, typer.Argument(help="By default all teams.")]
Limit = Annotated[int, typer.Option(min=0, help="At most this many; 0 for all.")]
Search = Annotated[str, typer.Option(help="Only those that hold this text.")]
OfUser = Annotated[str | None, typer.Option("--user", metavar="ID", help="Only this user's.")]


async def first(client: Client, team: str | None, limit: int, items: AsyncGenerator[T, None]) -> list[T]:
    """The start of a listing of `team`, or of all teams."""
    if team is not None:
        await client.team(team)
    found: list[T] = []
    async with contextlib.aclosing(items):
        async for item in items:
            if len(found) == limit > 0:
                say(f"These are the latest {limit}. See more with --limit.")
                break
            found.append(item)
    return found


def print_rows(
    rows: Sequence[object], as_json: bool, heading: str, cells: Sequence[Sequence[object]], none: str
) -> None:
    """`heading` has commas between its columns. `none` is said in place of an empty table."""
    if as_json:
        for row in rows:
            print_json(row)
    elif not rows:
        say(none)
    else:
        table = [heading.split(", "), *([one_line(str(cell), 256) for cell in line] for line in cells)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def clock(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))
