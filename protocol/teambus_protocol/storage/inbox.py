"""Getting work to a session: claiming a task's id, and putting commands in the session's inbox.

A task's id is freed when its session is erased, unless teambus made the id for a trigger. That one is *retired*: an
empty message takes the place of its record, so that a tick or a message which comes again finds its task done.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from teambus_protocol.bus.connection import Headers
from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.commands import Action, Begin, Command, Submit, TaskRecord, WithWords
from teambus_protocol.schema.ids import digest, session_key
from teambus_protocol.schema.messages import Attachment
from teambus_protocol.storage.attachments import store_attachment
from teambus_protocol.storage.content import fits, pack, pack_sealed, put
from teambus_protocol.storage.sealing import remember_sealing_key

PRIVATE_DIGEST_CHARS = 4
"""For a message that a policy will rewrite. From a longer digest, trying every card number would find the right one."""


class Claim(NamedTuple):
    seq: int
    record: TaskRecord | None
    """None if the id is retired."""
    is_new: bool = False


def message_digest(message: str, attachments: Sequence[Attachment] = (), *, is_private: bool = False) -> str:
    whole = digest(message, *(hashlib.sha256(attachment.data).hexdigest() for attachment in attachments), length=16)
    return whole[:PRIVATE_DIGEST_CHARS] if is_private else whole


async def find_claim(store: Store, task_id: str) -> Claim | None:
    if (stored := await store.last(store.names.sessions, store.names.task(task_id))) is None:
        return None
    return Claim(stored.seq, codec.decode(stored.data, TaskRecord) if stored.data else None)


async def claim(store: Store, record: TaskRecord) -> Claim:
    """Stores the record if its id is free. Returns the claim that stands."""
    while True:
        try:
            seq = await store.append_after(
                store.names.sessions, store.names.task(record.task_id), codec.encode(record), 0
            )
        except Conflict:
            if earlier := await find_claim(store, record.task_id):
                return earlier
        else:
            remember_sealing_key(store, seq, record.sealing_key)
            return Claim(seq, record, is_new=True)


async def record_at(store: Store, seq: int) -> TaskRecord | None:
    """None if it was deleted or lost. A stream that has lost writes gives their sequences to other messages."""
    stored = await store.get(store.names.sessions, seq)
    is_record = stored and stored.data and stored.subject.startswith(store.names.task(None).removesuffix("*"))
    return codec.decode(stored.data, TaskRecord) if stored and is_record else None


async def is_still_claimed(store: Store, record: int) -> bool:
    """Whether the record at that sequence is there. It goes when its session is erased."""
    return await store.get(store.names.sessions, record) is not None


async def erase_claim(store: Store, task_id: str, record: int, *, retire: bool) -> None:
    if retire:
        await store.append(store.names.task(task_id), b"")
    await store.wipe(store.names.sessions, store.names.task(task_id), record + 1)


async def enqueue(store: Store, team: str, command: Command, headers: Headers = None) -> int:
    key, action = session_key(team, command.session_id), command.action
    if isinstance(action, Submit) and not await fits(store, text := action.message.encode()):
        action = replace(action, message="", parts=(await put(store, key, text, lasting=True),))
    command = replace(command, action=await _with_attachments_stored(store, key, action))
    if isinstance(action, WithWords):
        record = action.record if isinstance(action, Submit) else 0
        data = await pack_sealed(store, command, key, record, lasting=True)
    else:
        data = await pack(store, command, key, lasting=True)
    return await store.append(store.names.inbox(key), data, headers)


async def _with_attachments_stored(store: Store, key: str, action: Action) -> Action:
    keep = functools.partial(store_attachment, store, key)
    if isinstance(action, Submit) and not action.retry:
        [request] = await with_attachments([action.request], keep)
        return replace(action, attachments=request.attachments)
    if isinstance(action, Begin):
        history = action.memory.history
        both = await with_attachments((*history, *(action.shown or ())), keep)
        past = replace(action.memory, history=both[: len(history)])
        return replace(action, memory=past, shown=action.shown and both[len(history) :])
    return action
