"""Loading a session's state from its log, starting at the latest snapshot."""

from collections.abc import Sequence

import msgspec

from teambus.core.fold import apply
from teambus.core.state import ROOT, State
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema.changes import NO_SNAPSHOT, Change, Entry, deletion_in
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.storage.index import SessionRow
from teambus_protocol.storage.session_log import SessionLog

SNAPSHOT_EVERY = 24


class Snapshot(msgspec.Struct, frozen=True):
    state: State
    admitted: int
    admitted_at: float = 0


class Replay:
    """A session as of entry `seq`."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.forget()

    def forget(self) -> None:
        """Goes back to before the first entry."""
        self.state = State()
        self.team = self.session_id = ""
        self.at = 0.0
        self.seq = 0
        self.admitted, self.admitted_at = 0, 0.0
        """The inbox sequence of the last command taken, and when it was stored."""
        self.base = 0
        self.since_base = 0

    def has_taken(self, command: Stored) -> bool:
        return command.seq <= self.admitted and command.stored_at <= self.admitted_at

    async def catch_up(self) -> bool:
        """Whether the log had moved on."""
        start, broken_at = self.seq, 0
        while (last := await self.log.last()) and last[0] > self.seq:
            seq, entry = last
            entries = [last]
            if not (entry.snapshot or (entry.writer and entry.previous == self.seq)):
                entries[:0] = [found async for found in self.log.read(max(self.seq, entry.base - 1), seq - 1)]
            if all(self.take(*found) for found in entries):
                break
            if broken_at == seq:  # The first time, the session may have been deleted while we read.
                raise Undecodable(
                    f"The log of session {entry.session_id!r} has lost entries. Restore it from a backup."
                )
            broken_at = seq
        return self.seq > start

    def take(self, seq: int, entry: Entry) -> bool:
        """Moves on by one entry, unless one is missing before it."""
        if entry.snapshot:
            snapshot = msgspec.json.decode(entry.snapshot, type=Snapshot)
            self.state = snapshot.state
            self.admitted, self.admitted_at = snapshot.admitted, snapshot.admitted_at or entry.at
        elif entry.writer and entry.previous != self.seq:
            return False
        for position, change in enumerate(entry.changes):
            self.state = apply(self.state, change, seq, position)
        self.seq = seq
        if entry.admitted:
            self.admitted, self.admitted_at = entry.admitted, entry.admitted_at or entry.at
        if entry.writer:
            self.team, self.session_id, self.at = entry.team, entry.session_id, entry.at
        self.base, self.since_base = (seq, 0) if entry.snapshot else (self.base, self.since_base + 1)
        return True

    def snapshot_before(self, changes: Sequence[Change]) -> msgspec.Raw:
        """Empty unless one is due. It waits for a task's end, so that it holds no copy of a conversation."""
        state = self.state
        in_a_task = state.task and (state.task.threads_opened > 1 or state.task.threads[ROOT].turns_taken)
        if deletion_in(changes):  # This entry is all that will be left.
            state = State(turns_opened=state.turns_opened, deletions=state.deletions)
        elif in_a_task or self.since_base < SNAPSHOT_EVERY + len(state.queue) + len(state.scheduled):
            # Many tasks that have not started make one large.
            return NO_SNAPSHOT
        return msgspec.Raw(msgspec.json.encode(Snapshot(state, self.admitted, self.admitted_at)))

    def row(self) -> SessionRow:
        """The session as the index sums it up."""
        state = self.state
        return SessionRow(
            team=self.team,
            session_id=self.session_id,
            seq=self.seq,
            at=self.at,
            status=state.status() if state.exists else "absent",
            agent_id=state.memory.stack[-1] if state.memory.stack else "",
            banned=state.memory.banned,
            approvals=tuple(state.approvals()),
            questions=tuple(state.questions()),
            labels=state.memory.labels,
            user_id=state.owner,
            title=state.title,
            turns_opened=state.turns_opened,
            deletions=state.deletions,
            highest_record=state.highest_record,
            next_start=state.next_start,
        )


async def load(store: Store, key: str) -> Replay:
    await (replay := Replay(SessionLog(store, key))).catch_up()
    return replay
