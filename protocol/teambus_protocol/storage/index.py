"""The index that listings read. It can be made again from the logs.

- Tasks are in the order of their records. Each has a row under its session, which is empty until the task has ended.
- Each session has a row, which moves to the end of the stream whenever it is written. It sums up the log as of one
  entry, so it can be checked.
- Each open wait for a person has a marker that leads to its session.
- A tag is a label that a session has or once had, or a way in which a task ended badly. Each has an empty marker under
  it, so one request for subjects finds them all. A marker can be out of date, so what it leads to is checked.
"""

import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Literal

from teambus_protocol.bus.jetstream import Conflict, Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.calls import Approval, Question
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.commands import PREVIEW_CHARS, SessionRef
from teambus_protocol.schema.ids import digest, team_keys
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import Result, Status, WarningCode
from teambus_protocol.schema.users import USER_LABEL
from teambus_protocol.storage.content import pack_sealed, unpack

WARNED = "any"


class TaskRow(Wire, frozen=True):
    status: Status
    warnings: tuple[WarningCode, ...] = ()
    cost: float | None = None
    preview: str = ""
    """How its message begins, as the log has it. Empty if that is stored in parts."""
    user_id: str | None = None
    was_corrected: bool = False
    """Other messages have joined it, so a search must read its log."""

    @classmethod
    def of(cls, result: Result, said: Sequence[str] = ("",), user_id: str | None = None) -> "TaskRow":
        """`said` is the task's message, and then its corrections."""
        codes = tuple(sorted({each.code for each in result.warnings}))
        return cls(result.status, codes, result.usage.cost, said[0][:PREVIEW_CHARS], user_id, len(said) > 1)

    def tags(self) -> list[str]:
        warned = [WARNED] if self.warnings else []
        return [*self.warnings, *warned] if self.status == "done" else [*self.warnings, *warned, self.status]


class SessionRow(Wire, frozen=True, kw_only=True):
    team: str
    session_id: str
    seq: int
    at: float
    status: Literal["idle", "running", "awaiting_approval", "waiting", "absent"]
    agent_id: str = ""
    banned: bool = False
    approvals: tuple[Approval, ...] = ()
    questions: tuple[Question, ...] = ()
    labels: dict[str, str] = {}
    user_id: str | None = None
    """Its owner."""
    title: str = ""
    turns_opened: int = 0
    deletions: int = 0
    highest_record: int = 0
    next_start: float | None = None
    """When its first scheduled task is due."""


def label_tags(labels: Iterable[tuple[str, str]]) -> list[str]:
    return [digest(name, value) for name, value in labels]


class Index:
    def __init__(self, store: Store) -> None:
        self._store, self._names = store, store.names

    async def is_built(self) -> bool:
        return await self._store.last(self._names.index, self._names.index_built()) is not None

    async def mark_built(self) -> None:
        await self._store.append(self._names.index_built(), b"")

    async def task(self, key: str, record: int) -> TaskRow | None:
        stored = await self._store.last(self._names.index, self._names.task_row(key, record))
        with contextlib.suppress(Damaged):  # Its session is being erased.
            row: TaskRow | None = await unpack(self._store, stored.data, TaskRow) if stored and stored.data else None
            return row
        return None

    async def put_task(self, key: str, record: int, row: TaskRow | None) -> None:
        data = await pack_sealed(self._store, row, key, record, lasting=True) if row else b""
        await self._store.append(self._names.task_row(key, record), data)

    async def session(self, key: str) -> tuple[int, SessionRow | None]:
        """The row, and its place in the index."""
        stored = await self._store.last(self._names.index, self._names.session_row(key))
        return (stored.seq, await self.open_row(stored)) if stored else (0, None)

    async def open_row(self, stored: Stored) -> SessionRow | None:
        """None if its session has been deleted, or what it refers to in the log's stream was lost."""
        try:
            row: SessionRow = await unpack(self._store, stored.data, SessionRow)
        except Damaged:
            return None
        return row

    async def record_sealing_session(self, key: str) -> int:
        """The sequence of the task record that the session's row is sealed by, or 0. It is known if that is gone."""
        stored = await self._store.last(self._names.index, self._names.session_row(key))
        with contextlib.suppress(Damaged):
            return codec.open_envelope(stored.data, SessionRow).sealed_by if stored else 0
        return 0

    async def remove_session(self, key: str) -> None:
        await self._store.purge(self._names.index, self._names.session_row(key))

    async def put_session(self, key: str, row: SessionRow, place: int = 0) -> int:
        """Never replaces a later row. `place` is where we last saw it."""
        if row.title or row.labels or row.user_id or row.highest_record:
            data = await pack_sealed(self._store, row, key, row.highest_record, lasting=True)
        else:
            data = codec.encode(row)
        while True:
            try:
                return await self._store.append_after(self._names.index, self._names.session_row(key), data, place)
            except Conflict:
                place, stored = await self.session(key)
                if stored and stored.seq >= row.seq:
                    return place

    async def tag_task(self, record: int, tags: Iterable[str]) -> None:
        for tag in tags:
            await self._store.append(self._names.task_tag(tag, record), b"")

    async def tag_session(self, incarnation: str, tags: Iterable[str]) -> None:
        for tag in tags:
            await self._store.append(self._names.session_tag(tag, incarnation), b"")

    async def tagged_tasks(self, tag: str) -> set[int]:
        """The sequences of their records."""
        return await self._records(self._names.task_tag(tag, ALL))

    async def tasks_of(self, keys: str) -> set[int]:
        return await self._records(self._names.task_row(keys, ALL))

    async def _records(self, pattern: str) -> set[int]:
        return {int(subject.rpartition(".")[2]) for subject in await self._store.subjects(self._names.index, pattern)}

    async def labelled_sessions(self, labels: Mapping[str, str], team: str | None) -> set[tuple[str, int]]:
        """Those that have had all these labels, each as its key and how often it had been deleted before."""
        found = []
        for tag in label_tags(labels.items()):
            pattern = self._names.session_tag(tag, f"{'*.*' if team is None else team_keys(team)}.{ALL}")
            found.append(
                set(map(self._names.key_and_number_in, await self._store.subjects(self._names.index, pattern)))
            )
        return set.intersection(*found)

    async def has_session_of(self, team: str, user_id: str) -> bool:
        [tag] = label_tags([(USER_LABEL, user_id)])
        pattern = self._names.session_tag(tag, f"{team_keys(team)}.{ALL}")
        return await self._store.next(self._names.index, pattern, 0) is not None

    async def put_wait(self, wait_id: str, session: SessionRef) -> None:
        """The pointer outlasts the wait, so that a second decision is told of the first."""
        await self._store.append(self._names.approval(wait_id), codec.encode(session))
        await self.mark_wait(wait_id, session)

    async def mark_wait(self, wait_id: str, session: SessionRef) -> None:
        await self._store.append(self._names.parked(wait_id), codec.encode(session))

    async def has_wait(self, wait_id: str) -> bool:
        """Its pointer and its marker are in two streams, of which either may have lost writes."""
        pointer = await self._store.last(self._names.sessions, self._names.approval(wait_id))
        return bool(pointer and await self._store.last(self._names.registry, self._names.parked(wait_id)))

    async def end_wait(self, wait_id: str) -> None:
        await self._store.purge(self._names.registry, self._names.parked(wait_id))

    async def wait_markers(self) -> AsyncIterator[tuple[Stored, SessionRef]]:
        async for marker in self._store.scan(self._names.registry, self._names.parked(None)):
            yield marker, codec.decode(marker.data, SessionRef)

    async def waiting_sessions(self) -> set[tuple[str, str]]:
        """Each as its team and its id."""
        return {(ref.team, ref.session_id) async for _, ref in self.wait_markers()}
