"""Content that is too large for one message. It is stored once, under its session, and named by reference."""

import io
from collections.abc import Iterator
from typing import Any

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Content, UserMessage
from teambus_protocol.storage.sealing import seal, unseal
from teambus_protocol.telemetry.logs import log

HEADROOM = 2048
"""nats-py leaves headers out of its size check, and the server hangs up on a message that they push over."""


async def fits(store: Store, data: bytes) -> bool:
    return await store.bus.can_send(len(data) + HEADROOM)


async def put(store: Store, key: str, data: bytes, *, lasting: bool) -> Content:
    """It lasts as long as the session `key`, or only as long as a journal."""
    stream = store.names.sessions if lasting else store.names.journals
    seqs = [await store.append(store.names.content(stream, key), chunk) for chunk in await chunks_of(store, data)]
    return Content(stream, tuple(seqs), len(data))


async def chunks_of(store: Store, data: bytes) -> Iterator[bytes]:
    if await store.bus.can_send(len(data) * 4 // 3 + HEADROOM):  # They are read as base64.
        return iter([data] if data else [])
    size = (await store.bus.max_payload() - HEADROOM) * 3 // 4
    return (data[start : start + size] for start in range(0, len(data), size))


async def get(store: Store, content: Content) -> bytes:
    if content.stream not in (store.names.sessions, store.names.journals):
        raise Damaged("The message names content that is not ours.")
    whole = io.BytesIO()
    for seq in content.seqs:  # One at a time, so that there is never a second copy of it all in memory.
        if (chunk := await store.get(content.stream, seq)) is None:
            raise Damaged("A part of the message has expired or was deleted.")
        whole.write(chunk.data)
    # A stream that has lost its last writes gives their sequences to others. Format 1 stored no size.
    if content.size not in (0, whole.tell()):
        raise Damaged("A part of the message was lost.")
    return whole.getvalue()


async def text_of(store: Store, message: UserMessage) -> str:
    return "".join([message.content, *[(await get(store, part)).decode() for part in message.parts]])


async def pack(store: Store, body: object, key: str, *, lasting: bool = False) -> bytes:
    """Encodes a body of any size."""
    data = codec.encode(body)
    if await fits(store, data):
        return data
    return codec.encode(body, stored_as=await put(store, key, data, lasting=lasting))


async def pack_sealed(store: Store, body: object, key: str, record: int, *, lasting: bool = False) -> bytes:
    """Encodes a body that holds users' words, for a stream that is not the log's. `record` is that of its task, or 0.

    With no key to seal it, a `lasting` one is stored beside the log, where erasure can reach it.
    """
    data = codec.encode(body)
    if sealed := await seal(store, record, data) if record else None:
        if await fits(store, whole := codec.encode_sealed(record, sealed)):
            return whole
        return codec.encode_sealed(record, await put(store, key, sealed, lasting=lasting))
    if lasting or not await fits(store, data):
        return codec.encode(body, stored_as=await put(store, key, data, lasting=lasting))
    return data


async def unpack(store: Store, data: bytes, kind: Any) -> Any:
    envelope = codec.open_envelope(data, kind)
    if envelope.body is not None:
        return envelope.body
    data = await get(store, envelope.parts) if envelope.parts else envelope.sealed or data
    return codec.decode(await unseal(store, envelope.sealed_by, data) if envelope.sealed_by else data, kind)


async def set_aside(store: Store, stream: str, key: str, message: Stored, error: Damaged) -> None:
    """Keeps a damaged message where an operator can look at it, so that its queue can move on."""
    seq = await store.append(store.names.aside(stream, key), message.data)
    kept = f"{store.names.set_aside} #{seq}"
    log().error("set aside a message that cannot be read", subject=message.subject, kept_in=kept, error=str(error))
