"""Erasing what a deleted session left in the store."""

import time

from teambus_protocol import changes as c
from teambus_protocol.journal import Journal
from teambus_protocol.session_log import SessionLog
from teambus_protocol.streams import NANOSECONDS


async def erase_deleted(log: SessionLog) -> None:
    """Removes all before the session's last deletion, whose entry stays as a fence against stale writers.

    The log goes last, since it is the list of everything else: a run that is cut short can be done again.
    """
    store, names = log.store, log.store.names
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
                    await Journal(store, log.key, turn.number).close(erase=True)
    await log.erase(before=deletions[-1])
