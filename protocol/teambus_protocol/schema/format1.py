"""Reading log entries of format 1. They stay in the store as they were written."""

import msgspec
from msgspec.structs import replace

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.turns import Verdict


class _ApprovalRequested(c.ThreadChange, frozen=True, tag="approval_requested"):
    approval: c.Approval


class _ApprovalDecided(c.ThreadChange, frozen=True, tag="approval_decided"):
    approval: c.Approval
    verdict: Verdict


class Entry1(c.Entry, frozen=True, kw_only=True):
    changes: tuple[c.Change | _ApprovalRequested | _ApprovalDecided, ...] = ()  # type: ignore[assignment]

    def upgraded(self) -> c.Entry:
        """Its snapshot holds the history itself, and so is dropped, unless it is all that is left of a deletion."""
        changes, snapshot = tuple(map(_upgraded, self.changes)), c.NO_SNAPSHOT
        if c.SessionDeleted() in changes:
            after = msgspec.json.decode(self.snapshot)
            after["state"]["deletions"] -= 1
            changes, snapshot = (c.SessionDeleted(),), msgspec.Raw(msgspec.json.encode(after))
        return replace(self, changes=changes, snapshot=snapshot, base=0)


def _upgraded(change: c.Change | _ApprovalRequested | _ApprovalDecided) -> c.Change:
    if not isinstance(change, _ApprovalRequested | _ApprovalDecided):
        return change
    wait = c.Wait(change.approval.id, change.approval.call_id, change.approval)
    if isinstance(change, _ApprovalDecided):
        return c.WaitEnded(change.task_id, change.thread, wait, change.verdict)
    return c.WaitBegan(change.task_id, change.thread, wait)
