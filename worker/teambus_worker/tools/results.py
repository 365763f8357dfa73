"""Whatever a function returned, as a model should read it."""

import inspect
import itertools
from collections import UserString
from collections.abc import AsyncIterable, ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any

import anyio.from_thread
import anyio.lowlevel
import msgspec

from teambus_protocol.schema.attachments import mention
from teambus_protocol.schema.limits import MAX_BODY_BYTES
from teambus_protocol.schema.messages import Attachment
from teambus_protocol.schema.text import encodable

_MOST_ITEMS, _MOST_CHARS = 100_000, MAX_BODY_BYTES // 8


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if _is_table(value):
        return encodable(_csv(value))
    try:
        return msgspec.json.encode(value, enc_hook=_plain).decode()
    except (TypeError, ValueError, RecursionError, OverflowError):
        return encodable(repr(value))


def attachments_of(value: Any, depth: int = 2) -> list[Attachment]:
    """Those that a tool returned: alone, or in a list or a dict. In its text, each is only mentioned."""
    if isinstance(value, Attachment):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [found for item in items for found in attachments_of(item, depth - 1)] if depth else []


def mentioning(value: Any, depth: int = 2) -> Any:
    if isinstance(value, Attachment):
        return mention([value])
    if isinstance(value, dict) and depth:
        return {key: mentioning(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        items = [mentioning(item, depth - 1) for item in value]
        return "\n".join(items) if depth == 2 and all(isinstance(item, str) for item in items) else items
    return value


def drained(value: Any) -> Any:
    """An iterator's items. This blocks, and belongs in the thread that made it, as a database's cursor does."""
    if isinstance(value, AsyncIterable) and not inspect.isawaitable(value):
        return _drained_async(value)
    if not isinstance(value, Iterator) or inspect.isawaitable(value):
        return value
    items = _Items()
    while items.has_room:
        anyio.from_thread.check_cancelled()
        try:
            items.add(next(value))
        except StopIteration as end:
            return items.all if end.value is None else [*items.all, end.value]
    return items.all


async def _drained_async(value: AsyncIterable[Any]) -> list[Any]:
    items = _Items()
    async for item in value:
        items.add(item)
        if not items.has_room:
            break
        await anyio.lowlevel.checkpoint()
    return items.all


class _Items:
    """An iterator may be endless."""

    def __init__(self) -> None:
        self.all: list[Any] = []
        self.has_room, self._chars = True, 0

    def add(self, item: Any) -> None:
        self.all.append(item)
        self._chars += len(as_text(item))
        self.has_room = len(self.all) < _MOST_ITEMS and self._chars < _MOST_CHARS


def _plain(value: Any) -> Any:
    """What stands in JSON for a value that msgspec does not know. An object's repr often leaves most of it out."""
    if isinstance(value, type | str | bytes | UserString):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if _is_table(value):
        return _csv(value)
    if isinstance(value, Mapping) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):  # As a database row.
        return {str(key): value[key] for key in value.keys()}  # noqa: SIM118
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        return value.tolist()
    if isinstance(value, Iterator | Sequence | KeysView | ValuesView | ItemsView):
        return list(itertools.islice(value, _MOST_ITEMS))
    return str(value)


def _is_table(value: Any) -> bool:
    return not isinstance(value, type) and (hasattr(type(value), "to_csv") or hasattr(type(value), "write_csv"))


def _csv(table: Any) -> str:
    """Of pandas or Polars. Row numbers are left out, and any other index is kept."""
    if hasattr(type(table), "write_csv"):
        return str(table.write_csv())
    return str(table.to_csv(index=type(table.index).__name__ != "RangeIndex" or table.index.name is not None))
