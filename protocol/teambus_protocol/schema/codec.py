"""Bodies on the bus: JSON in an envelope that says which format it takes to read them."""

from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from teambus_protocol.schema.errors import TeambusError
from teambus_protocol.schema.messages import Content

VERSION = 2
"""The newest format that this release reads, on the wire and in the store."""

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
    """The whole message, if it is too large to be sent."""


def encode(body: object, *, stored_as: Content | None = None) -> bytes:
    """A body has the oldest format that holds it, so that older processes read all that they can."""
    return _encode(Envelope(getattr(body, "format_needed", 1), None if stored_as else body, stored_as))


def decode(data: bytes, kind: type[T]) -> T:
    """Reads a body that is never large."""
    body: T | None = open_envelope(data, kind).body
    if body is None:
        raise Damaged("The message has no body.")
    return body


def open_envelope(data: bytes, kind: Any) -> Envelope[Any]:
    try:
        envelope: Envelope[Any] = _decoder(kind).decode(data)
    except (ValueError, RecursionError) as error:
        try:
            envelope = _decoder(Any).decode(data)
        except (ValueError, RecursionError):
            raise Damaged(f"The message is not teambus JSON: {error}") from None
        if envelope.v <= VERSION:
            raise Misshapen(f"The message is damaged, or from a newer teambus: {error}") from None
    if envelope.v > VERSION:
        raise TooNew(f"The message has format version {envelope.v}, and this is {VERSION}. Upgrade teambus.")
    return envelope


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Envelope[kind])
