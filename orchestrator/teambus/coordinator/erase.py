"""Erasing what a deleted session left in the store."""

import time

from teambus.coordinator.replay import Replay
from teambus_protocol import changes as c
from teambus_protocol.journal import Journal
from teambus_protocol.session_log import SessionLog
from teambus_protocol.streams import NANOSECONDS


async def erase_deleted(log: SessionLog, count: int) -> None:
    """Removes all before the last of the session's `count` deletions, whose entry stays to fence stale writers.

    The log goes last, since it is the list of everything else: a run that is cut short can be done again.
    """
    store, names = log.store, log.store.names
    oldest = Replay(log)
    if first := await store.next(names.sessions, names.log(log.key), 0):
        oldest.take(first.seq, await log.open(first))
    if oldest.state.deletions >= count and oldest.base:
        return
    deletions = [seq async for seq, entry in log.read() if c.SessionDeleted() in entry.changes]
    journals = await store.api(f"STREAM.INFO.{names.journals}")
    if not deletions or journals is None:
        return
    expired = time.time() - journals.config["max_age"] / NANOSECONDS
    async for _, entry in log.read(until=deletions[-1] - 1):
        for change in entry.changes:
            match change:
                case c.TaskAccepted(task):
                    await store.purge(names.sessions, names.task(task.task_id), task.record + 1)
                case c.ApprovalRequested(approval=approval):
                    await store.purge(names.sessions, names.approval(approval.id))
                case c.TurnOpened(turn=turn) if turn.deadline > expired:
                    await Journal(store, log.key, turn.number).erase()
    await log.erase(before=deletions[-1])
