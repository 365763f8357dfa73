"""Bodies on the bus: JSON in an envelope that says which format they have."""

from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from teambus_protocol.schema.errors import TeambusError
from teambus_protocol.schema.messages import Content, Json
from teambus_protocol.schema.upgrade import UPGRADES

VERSION = 3
"""The format that this release writes, on the wire and in the store."""
_CURRENT = b'{"v":%d,' % VERSION

T = TypeVar("T")
# The hook takes subclasses of str, which some libraries return, and raises TypeError for all else.
_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode


class Undecodable(TeambusError):
    """We cannot read a message."""


class TooNew(Undecodable):
    """A newer teambus wrote it. It must be left as it is, for a process that can read it."""


class Damaged(Undecodable):
    """No teambus could read it."""


class Misshapen(Damaged):
    """It has a format that we know, and not the shape that we expect."""


class Envelope(msgspec.Struct, Generic[T], omit_defaults=True, gc=False):
    v: int
    body: T | None = None
    parts: Content | None = None
    """The whole message, if it is stored apart."""
    sealed_by: int = 0
    """If set, `sealed` or `parts` is the whole message, encrypted with the key in the task record at this sequence."""
    sealed: bytes = b""


class _Version(msgspec.Struct, gc=False):
    v: int


def encode(body: object, *, stored_as: Content | None = None) -> bytes:
    return _encode(Envelope(VERSION, None if stored_as else body, stored_as))


def encode_sealed(sealed_by: int, sealed: bytes | Content) -> bytes:
    if isinstance(sealed, Content):
        return _encode(Envelope[None](VERSION, parts=sealed, sealed_by=sealed_by))
    return _encode(Envelope[None](VERSION, sealed_by=sealed_by, sealed=sealed))


def version_of(data: bytes) -> int:
    """The format that the message was written in. Raises `Damaged` if it is no message of ours."""
    if data.startswith(_CURRENT):
        return VERSION
    try:
        return msgspec.json.decode(data, type=_Version).v
    except (ValueError, RecursionError) as error:
        raise Damaged(f"The message is not teambus JSON: {error}") from None


def decode(data: bytes, kind: type[T]) -> T:
    """Reads a body that is never large."""
    body: T | None = open_envelope(data, kind).body
    if body is None:
        raise Damaged("The message has no body.")
    return body


def open_envelope(data: bytes, kind: Any) -> Envelope[Any]:
    """Reads a message of any released format into today's shape."""
    if (version := version_of(data)) > VERSION:
        raise TooNew(f"The message has format version {version}, and this is {VERSION}. Upgrade teambus.")
    try:
        if version < VERSION and (upgrade := UPGRADES.get(kind)):
            old = _decoder(Json).decode(data)
            data = _encode(Envelope(VERSION, old.body and upgrade(old.body, version), old.parts))
        envelope: Envelope[Any] = _decoder(kind).decode(data)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        try:
            _decoder(Any).decode(data)
        except (ValueError, RecursionError):
            raise Damaged(f"The message is not teambus JSON: {error}") from None
        raise Misshapen(f"The message is damaged, or from a newer teambus: {error}") from None
    return envelope


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Envelope[kind])
