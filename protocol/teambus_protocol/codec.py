"""Bodies on the bus: versioned JSON, in parts when it is too large for one message."""

from functools import cache
from typing import Any, Generic, TypeVar

import msgspec

from teambus_protocol.errors import TeambusError
from teambus_protocol.logs import log
from teambus_protocol.store import Store, Stored

VERSION = 1
"""Of both the wire protocol and the stored format."""

HEADROOM = 2048
"""nats-py leaves headers out of its size check, and the server hangs up on a message that they push over."""

T = TypeVar("T")
_encode = msgspec.json.Encoder().encode


class Undecodable(TeambusError):
    """A message is not one of ours, or is damaged."""


class UnknownVersion(Undecodable):
    """A message comes from another version of teambus."""


class Misshapen(Undecodable):
    """A message has our version, and not the shape that we know."""


class Parts(msgspec.Struct, frozen=True):
    stream: str
    seqs: list[int]


class Envelope(msgspec.Struct, Generic[T], omit_defaults=True, gc=False):
    v: int
    body: T | None = None
    parts: Parts | None = None


def encode(body: object) -> bytes:
    return _encode(Envelope(VERSION, body))


def decode(data: bytes, kind: type[T]) -> T:
    """Reads a body that is never large."""
    body: T | None = _open(data, kind).body
    if body is None:
        raise Undecodable("The message has no body.")
    return body


async def pack(store: Store, body: object, key: str, *, lasting: bool = False) -> bytes:
    """Encodes a body of any size. Its parts last as long as session `key`, or only as long as a journal."""
    data = encode(body)
    size = store.bus.max_payload - HEADROOM
    if len(data) <= size:
        return data
    stream = store.names.sessions if lasting else store.names.journals
    subject = store.names.parts(stream, key)
    size = size * 3 // 4  # Parts are read back in base64.
    seqs = [await store.append(subject, data[start : start + size]) for start in range(0, len(data), size)]
    return _encode(Envelope(VERSION, None, Parts(stream, seqs)))


async def unpack(store: Store, data: bytes, kind: Any) -> Any:
    envelope = _open(data, kind)
    if envelope.body is not None:
        return envelope.body
    if envelope.parts is None or envelope.parts.stream not in (store.names.sessions, store.names.journals):
        raise Undecodable("The message has no body.")
    parts = [await store.get(envelope.parts.stream, seq) for seq in envelope.parts.seqs]
    if None in parts:
        raise Undecodable("A part of the message has expired or was deleted.")
    return decode(b"".join(part.data for part in parts if part), kind)


async def set_aside(store: Store, stream: str, message: Stored, error: Undecodable) -> None:
    """Keeps an unreadable message where an operator can look at it, so that its queue can move on."""
    seq = await store.append(store.names.aside(stream), message.data)
    kept = f"{store.names.set_aside} #{seq}"
    log().error("set aside a message that cannot be read", subject=message.subject, kept_in=kept, error=str(error))


def _open(data: bytes, kind: Any) -> Envelope[Any]:
    try:
        envelope: Envelope[Any] = _decoder(kind).decode(data)
    except (ValueError, RecursionError) as error:
        try:
            envelope = _decoder(Any).decode(data)
        except (ValueError, RecursionError):
            raise Undecodable(f"The message is not teambus JSON: {error}") from None
        if envelope.v == VERSION:
            raise Misshapen(f"The message is damaged, or from a newer teambus: {error}") from None
    if envelope.v != VERSION:
        raise UnknownVersion(f"The message has format version {envelope.v}, and this is {VERSION}. Upgrade teambus.")
    return envelope


@cache
def _decoder(kind: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(Envelope[kind])
