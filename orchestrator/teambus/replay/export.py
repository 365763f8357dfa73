"""A full export: a line that describes the session, a line for each stored message, and a line that seals those."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from teambus.replay.stored import StoredSession
from teambus_protocol.bus.jetstream import Stored
from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.storage.registry import Roster
from teambus_worker.documents.charsets import decode

_AGAIN = "Export it again with `teambus session export --full TEAM SESSION`."


class _Header(msgspec.Struct):
    teambus_export: int
    """The format of the store."""
    namespace: str
    session_id: str
    roster: Roster


class _Seal(msgspec.Struct):
    sha256: str


def export_lines(session: StoredSession) -> Iterator[str]:
    """They are ASCII, so that no shell's encoding can alter them."""
    header = _Header(codec.VERSION, session.namespace, session.session_id, session.roster)
    lines = [json.dumps(msgspec.to_builtins(each)) for each in (header, *session.messages)]
    yield from lines
    yield json.dumps({"sha256": _digest(lines)})


def read_export(path: Path) -> StoredSession:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Name a file of `session export --full`.") from None
    if text is None:
        raise InvalidInput(f"{path} is not text. If it is compressed, unpack it. {_AGAIN}")
    if not (lines := [line.strip() for line in text.splitlines() if line.strip()]):
        raise InvalidInput(f"{path} is empty. {_AGAIN}")
    _check_kind(path, lines[0])
    try:
        if msgspec.json.decode(lines[-1], type=_Seal).sha256 != _digest(lines[:-1]):
            raise InvalidInput(f"{path} is damaged: it has been changed since it was exported. {_AGAIN}")
    except msgspec.DecodeError:
        raise InvalidInput(f"{path} is damaged: its end is missing, or has been added to. {_AGAIN}") from None
    header = msgspec.json.decode(lines[0], type=_Header)
    messages = [msgspec.json.decode(line, type=Stored) for line in lines[1:-1]]
    return StoredSession(header.namespace, header.roster, header.session_id, messages)


def _check_kind(path: Path, first_line: str) -> None:
    try:
        first = msgspec.json.decode(first_line, type=dict[str, Any])
    except msgspec.DecodeError:
        raise InvalidInput(f"{path} is no full export of a session, or its start is damaged. {_AGAIN}") from None
    if not isinstance(version := first.get("teambus_export"), int):
        what = "a plain export, which holds only events" if "session_id" in first else "no full export of a session"
        raise InvalidInput(f"{path} is {what}. {_AGAIN}")
    if version > codec.VERSION:
        raise InvalidInput(f"{path} has format {version}, and this teambus reads up to {codec.VERSION}. Upgrade it.")


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()
