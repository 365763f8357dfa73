"""Storing attachments under their session, and reading them back. Messages hold only where they are."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.ids import new_id
from teambus_protocol.schema.messages import Attachment, Content
from teambus_protocol.storage.content import chunks_of, get, put


async def read_attachment(store: Store, attachment: Attachment) -> Attachment:
    """With its data. Raises `Damaged` if that has been deleted."""
    return (
        replace(attachment, data=await get(store, attachment.stored), stored=None) if attachment.stored else attachment
    )


async def store_attachment(store: Store, key: str, attachment: Attachment) -> Attachment:
    """One that another session holds is copied, so that each can be erased alone."""
    data = (await read_attachment(store, attachment)).data
    return replace(attachment, data=b"", stored=await put(store, key, data, lasting=True))


async def store_from_turn(
    store: Store, incarnation: str, attachment: Attachment, check_fence: Callable[[], Awaitable[None]]
) -> Attachment:
    """Raises `Conflict` if the session is deleted meanwhile, and then leaves none of the data behind.

    Each chunk is written only after the one before. The first is empty, and is stored before the turn is found to be
    still open, so an erasure removes it, and no later chunk can follow it.
    """
    stream, subject = store.names.sessions, store.names.tool_content(incarnation, new_id())
    seqs = [await store.append(subject, b"")]
    await check_fence()
    for chunk in await chunks_of(store, attachment.data):
        seqs.append(await store.append_after(stream, subject, chunk, seqs[-1]))
    return replace(attachment, data=b"", stored=Content(stream, tuple(seqs[1:]), attachment.size))
