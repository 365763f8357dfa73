"""Finding and deciding the tool calls that wait for a person."""

import anyio

from teambus.client.link import Link
from teambus.coordinator.replay import Replay
from teambus_protocol import codec
from teambus_protocol.changes import Approval, ApprovalDecided
from teambus_protocol.commands import Command, Decide, SessionRef
from teambus_protocol.errors import InvalidInput, NotFound
from teambus_protocol.limits import MAX_SHOWN_CHARS, check_id
from teambus_protocol.names import session_key
from teambus_protocol.session_log import SessionLog
from teambus_protocol.store import Store
from teambus_protocol.text import cut, encodable
from teambus_protocol.turns import Verdict


async def pending(store: Store, team: str | None) -> list[Approval]:
    """The markers only say where to look: the sessions' logs say what still waits."""
    marked = [
        codec.decode(stored.data, SessionRef)
        async for stored in store.scan(store.names.registry, store.names.parked(None))
    ]
    found = []
    for name, session_id in dict.fromkeys((ref.team, ref.session_id) for ref in marked if team in (None, ref.team)):
        replay = Replay(SessionLog(store, session_key(name, session_id)))
        await replay.catch_up()
        found += replay.state.approvals()
    return sorted(found, key=lambda approval: approval.requested_at)


async def decide(link: Link, approval_id: str, approved: bool, reason: str) -> None:
    store = await link.store()
    ref = await _find(store, check_id("approval id", approval_id))
    if earlier := await _earlier_verdict(store, ref, approval_id):
        was = "approved" if earlier.approved else "denied"
        raise InvalidInput(f"The approval {approval_id!r} was already {was}, and the first decision stands.")
    verdict = Verdict(approved, cut(encodable(reason), MAX_SHOWN_CHARS))
    await link.command(ref.team, ref.session_id, Decide(approval_id, verdict), can_wait=True)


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
        command: Command = await codec.unpack(store, stored.data, Command)
        if isinstance(command.action, Decide) and command.action.approval_id == approval_id:
            waiting.append(command.action.verdict)
    async for _, entry in SessionLog(store, key).read(ref.seq):
        for change in entry.changes:
            if isinstance(change, ApprovalDecided) and change.approval.id == approval_id:
                return change.verdict
    return waiting[0] if waiting else None
