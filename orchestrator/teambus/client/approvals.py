"""Deciding the tool calls that wait for a person."""

import time

import anyio

from teambus.client.link import Link
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import WaitEnded
from teambus_protocol.schema.commands import Command, Decide, SessionRef
from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS
from teambus_protocol.schema.text import cut, encodable
from teambus_protocol.schema.turns import Verdict
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.session_log import SessionLog


async def decide(link: Link, approval_id: str, approved: bool, reason: str) -> None:
    store = await link.store()
    ref = await _find(store, check_id("approval id", approval_id))
    if earlier := await _earlier_verdict(store, ref, approval_id):
        if earlier.expired:
            raise InvalidInput(f"The approval {approval_id!r} has expired, and its call was not made.")
        was = "approved" if earlier.approved else "denied"
        raise InvalidInput(f"The approval {approval_id!r} was already {was}, and the first decision stands.")
    verdict = Verdict(approved, cut(encodable(reason), MAX_SHOWN_CHARS))
    await link.command(ref.team, ref.session_id, Decide(approval_id, verdict, time.time()), can_wait=True)


async def _find(store: Store, approval_id: str) -> SessionRef:
    # A quick client sees the request's event a moment before the coordinator has stored the pointer.
    for pause in (0.02, 0.1, 0.4, 1, 0):
        if stored := await store.last(store.names.sessions, store.names.approval(approval_id)):
            return codec.decode(stored.data, SessionRef)
        await anyio.sleep(pause)
    raise NotFound(f"There is no approval {approval_id!r}. `teambus approvals` lists those that wait.")


async def _earlier_verdict(store: Store, ref: SessionRef, approval_id: str) -> Verdict | None:
    """The inbox is read first, since a decision moves from there to the log."""
    key, waiting = session_key(ref.team, ref.session_id), []
    async for stored in store.scan(store.names.inboxes, store.names.inbox(key)):
        command: Command = await unpack(store, stored.data, Command)
        if isinstance(command.action, Decide) and command.action.approval_id == approval_id:
            waiting.append(command.action.verdict)
    async for _, entry in SessionLog(store, key).read(ref.seq):
        for change in entry.changes:
            if isinstance(change, WaitEnded) and change.wait.id == approval_id:
                return change.verdict
    return waiting[0] if waiting else None
