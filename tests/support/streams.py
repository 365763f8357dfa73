"""Looking into a namespace's streams as an operator would."""

import contextlib
import json
from collections import Counter
from typing import Any

import nats

from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.storage.content import unpack


async def everything_stored(client):
    """Each message of each stream, as the stream's short name and its subject and data together."""
    store = await client._link.store()
    prefix = store.names.sessions.removesuffix("sessions")
    async with await nats.connect(store.bus.settings.url) as plain:
        streams = [name async for name in _stream_names(plain) if name.startswith(prefix)]
    assert streams, f"the server has no stream named {prefix}*"
    return [
        (stream.removeprefix(prefix), f"{stored.subject} {await _unsealed(store, stored.data)}")
        async for stream, stored in _messages(store, streams)
    ]


async def _unsealed(store, data):
    """As far as it can still be, with nothing but the store."""
    store.bus.sealing_keys.clear()
    with contextlib.suppress(Undecodable):
        if codec.open_envelope(data, Any).sealed_by:
            return json.dumps(await unpack(store, data, Any), ensure_ascii=False)
    return data.decode(errors="replace")


async def _stream_names(plain):
    """They come in pages of 1,024, and the shared server has eight for each test so far."""
    offset = 0
    while True:
        page = json.loads((await plain.request("$JS.API.STREAM.NAMES", b'{"offset":%d}' % offset, 30)).data)
        for name in page["streams"]:
            yield name
        if (offset := offset + len(page["streams"])) >= page["total"]:
            return


async def _messages(store, streams):
    for stream in streams:
        async for stored in store.scan(stream, ">"):
            yield stream, stored


async def copies_of(text, client):
    """How often each stream holds it."""
    return +sum((Counter({stream: said.count(text)}) for stream, said in await everything_stored(client)), Counter())
