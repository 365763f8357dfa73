"""Loading a session's state from its log, starting at the latest snapshot."""

import msgspec

from teambus.coordinator.state import State, apply
from teambus_protocol.changes import NO_SNAPSHOT, Entry
from teambus_protocol.codec import Undecodable
from teambus_protocol.session_log import SessionLog

SNAPSHOT_EVERY = 24


class Snapshot(msgspec.Struct, frozen=True):
    state: State
    admitted: int


class Replay:
    """A session as of entry `seq`."""

    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self.state = State()
        self.session_id = ""
        self.seq = 0
        self.admitted = 0
        """The inbox sequence of the last command taken."""
        self.base = 0
        self.since_base = 0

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

    def take(self, seq: int, entry: Entry, state: State | None = None) -> bool:
        """Moves on by one entry, unless one is missing before it. Its writer passes the state that it already has."""
        if state is None and entry.snapshot:
            snapshot = msgspec.json.decode(entry.snapshot, type=Snapshot)
            state, self.admitted = snapshot.state, snapshot.admitted
        elif state is None:
            if entry.writer and entry.previous != self.seq:
                return False
            state = self.state
            for change in entry.changes:
                state = apply(state, change)
        self.state, self.seq, self.admitted = state, seq, max(self.admitted, entry.admitted)
        self.session_id = entry.session_id or self.session_id
        self.base, self.since_base = (seq, 0) if entry.snapshot else (self.base, self.since_base + 1)
        return True

    def snapshot_of(self, state: State, admitted: int) -> msgspec.Raw:
        """Empty unless one is due. A long queue makes snapshots larger, so it also makes them rarer."""
        if self.since_base < SNAPSHOT_EVERY + len(state.queue) and state.deletions == self.state.deletions:
            return NO_SNAPSHOT
        return msgspec.Raw(msgspec.json.encode(Snapshot(state, max(admitted, self.admitted))))
