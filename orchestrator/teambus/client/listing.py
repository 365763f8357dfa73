"""Listing what is stored: tasks and sessions newest first, and waits and a team's events oldest first."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar, get_args

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from teambus.client.feed import BUFFERED, QUIET_SECONDS, CaughtUp, live_news
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.client.live import Follower
from teambus.client.submit import PREVIEW_CHARS
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Approval, Question, TaskAccepted
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event, JournalNews
from teambus_protocol.schema.ids import session_key, team_keys
from teambus_protocol.schema.limits import check_labels
from teambus_protocol.schema.results import TaskStatus, WarningCode
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.index import WARNED, Index, SessionRow, TaskRow, label_tags
from teambus_protocol.storage.session_log import SessionLog


class TaskSummary(Struct, frozen=True):
    task_id: str
    team: str
    session_id: str
    status: str
    message: str
    """Its beginning."""
    at: float
    cursor: int
    """Pass this as `before` to go on from here."""
    warnings: tuple[WarningCode, ...] = ()
    cost: float | None = None


class SessionSummary(Struct, frozen=True):
    session_id: str
    team: str
    agent_name: str
    status: str
    banned: bool
    at: float
    cursor: int
    labels: dict[str, str] = {}


@dataclass(frozen=True)
class TaskFilter:
    team: str | None = None
    session_id: str | None = None
    search: str = ""
    status: str | None = None
    warning: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_labels(self.labels)
        for what, choices in ("status", get_args(TaskStatus)), ("warning", (*get_args(WarningCode), WARNED)):
            if (given := getattr(self, what)) not in (None, *choices):
                raise InvalidInput(f"There is no {what} {given!r}. Choose from: {', '.join(choices)}.")

    def tags(self) -> list[str]:
        status = self.status if self.status in ("failed", "cancelled") else None
        return [*label_tags(self.labels), *filter(None, [status, self.warning])]

    def takes(self, task: TaskSummary) -> bool:
        statuses = (None, task.status, "waiting") if task.status == "awaiting_approval" else (None, task.status)
        return self.status in statuses and self.warning in (None, *task.warnings, *[WARNED] * bool(task.warnings))


Row = TypeVar("Row", TaskSummary, SessionSummary)
Listing = AsyncGenerator[Row | int, None]
"""Rows, and the cursor of each that was passed over, so that a fruitless search can be stopped and taken up again."""


async def rows_of(listing: Listing[Row]) -> AsyncGenerator[Row, None]:
    async for found in listing:
        if not isinstance(found, int):
            yield found


async def tasks(link: Link, wanted: TaskFilter, before: int | None) -> Listing[TaskSummary]:
    store = await link.store()
    async for stored in _records(store, wanted.tags(), before):
        try:
            record = codec.decode(stored.data, TaskRecord)
        except Undecodable:
            continue
        if wanted.team in (None, record.team) and wanted.session_id in (None, record.session_id):
            preview = record.preview or await _rewritten_preview(store, stored.seq, record)
            if wanted.search.casefold() in f"{record.task_id}\n{record.session_id}\n{preview}".casefold():
                task = await _summary(link, stored.seq, record, preview)
                if wanted.takes(task) and await _has_labels(store, record.key, wanted.labels):
                    yield task
                    continue
        yield stored.seq


async def _records(store: Store, tags: list[str], before: int | None) -> AsyncIterator[Stored]:
    """Newest first: of all tasks, or of those that may have all the tags."""
    names, index = store.names, Index(store)
    if not (tags and await index.is_built()):
        async for stored in store.scan_backwards(names.sessions, names.task(None), before):
            yield stored
        return
    for seq in sorted(set.intersection(*[await index.tagged_tasks(tag) for tag in tags]), reverse=True):
        if not (before and seq >= before) and (found := await store.get(names.sessions, seq)):
            yield found


async def _rewritten_preview(store: Store, seq: int, record: TaskRecord) -> str:
    async for _, entry in SessionLog(store, record.key).read(seq):
        for change in entry.changes:
            if isinstance(change, TaskAccepted) and change.task.task_id == record.task_id:
                return change.task.message[:PREVIEW_CHARS]
    return ""


async def _has_labels(store: Store, key: str, labels: Mapping[str, str]) -> bool:
    return (
        not labels
        or labels.items() <= (await _checked(store, key, (await Index(store).session(key))[1])).labels.items()
    )


async def _summary(link: Link, seq: int, record: TaskRecord, preview: str) -> TaskSummary:
    ended = await Index(await link.store()).task(record.task_id, seq) or await _without_a_row(link, seq, record)
    where = record.task_id, record.team, record.session_id
    if isinstance(ended, str):
        return TaskSummary(*where, ended, preview, record.at, seq)
    return TaskSummary(*where, ended.status, preview, record.at, seq, ended.warnings, ended.cost)


async def _without_a_row(link: Link, seq: int, record: TaskRecord) -> TaskRow | str:
    """The row that the task will get, or its status if it has not ended."""
    store = await link.store()
    state = (await load(store, record.key)).state
    if state.task and state.task.id == record.task_id:
        return state.status()
    if state.is_queued(record.task_id):
        return "queued"
    tracker = await TaskHandle(link, record.task_id, (seq, record))._tracked()
    return TaskRow.of(tracker.result, seq) if tracker.result else tracker.status


async def sessions(
    link: Link, team: str | None, search: str, before: int | None, labels: Mapping[str, str]
) -> Listing[SessionSummary]:
    store, teams = await link.store(), dict[str, TeamSpec]()
    found = _labelled(store, team, before, labels) if labels else _all_sessions(store, team, before)
    async for cursor, row in found:
        if row and search.casefold() in row.session_id.casefold():
            row = await _checked(store, session_key(row.team, row.session_id), row)
            if row.status != "absent" and labels.items() <= row.labels.items():
                spec = teams[row.team] = teams.get(row.team) or await link.team(row.team)
                where, active = (row.session_id, row.team), (spec.member(row.agent_id) or spec.default).name
                yield SessionSummary(*where, active, row.status, row.banned, row.at, cursor, row.labels)
                continue
        yield cursor


async def _all_sessions(
    store: Store, team: str | None, before: int | None
) -> AsyncIterator[tuple[int, SessionRow | None]]:
    names, keys, seen = store.names, f"{ALL}.{ALL}" if team is None else team_keys(team), set[str]()
    indexed = await Index(store).is_built()  # It is not in a store that no coordinator of this format has served.
    where = (names.index, names.session_row(keys)) if indexed else (names.sessions, names.log(keys))
    async for stored in store.scan_backwards(*where, before):
        row = None
        if (key := ".".join(stored.subject.split(".")[-2:])) not in seen:
            seen.add(key)
            row = await unpack(store, stored.data, SessionRow) if indexed else (await load(store, key)).row()
        on_earlier_page = row and not indexed and before and row.seq >= before
        yield stored.seq, row if row and row.team and not on_earlier_page else None


async def _labelled(
    store: Store, team: str | None, before: int | None, labels: Mapping[str, str]
) -> AsyncIterator[tuple[int, SessionRow | None]]:
    """It goes by the logs and not the rows, since an erasure must find a session whose row is still to be written."""
    keys = [*set.intersection(*[await Index(store).tagged_sessions(tag, team) for tag in label_tags(labels)])]
    lasts = await store.last_many(store.names.sessions, [store.names.log(key) for key in keys])
    for seq, key in sorted(((last.seq, key) for last, key in zip(lasts, keys, strict=True) if last), reverse=True):
        if not (before and seq >= before):
            yield seq, await _checked(store, key, (await Index(store).session(key))[1])


async def approvals(store: Store, team: str | None) -> list[Approval]:
    found = [approval async for row in _waiting(store, team) for approval in row.approvals]
    return sorted(found, key=lambda approval: approval.requested_at)


async def questions(store: Store, team: str | None) -> list[Question]:
    found = [question async for row in _waiting(store, team) for question in row.questions]
    return sorted(found, key=lambda question: question.asked_at)


async def _waiting(store: Store, team: str | None) -> AsyncGenerator[SessionRow, None]:
    index = Index(store)
    for name, session_id in await index.waiting_sessions():
        if team in (None, name):
            key = session_key(name, session_id)
            yield await _checked(store, key, (await index.session(key))[1])


async def _checked(store: Store, key: str, row: SessionRow | None) -> SessionRow:
    """A row is written after the entry that it sums up. If the log has moved on, its latest snapshot is loaded."""
    last = await store.last(store.names.sessions, store.names.log(key))
    return row if row and last and row.seq == last.seq else (await load(store, key)).row()


async def events(link: Link, team: str, *, follow: bool) -> AsyncGenerator[Event, None]:
    await link.check_team(team)
    store, keys, after, news = await link.store(patient=follow), team_keys(team), 0, anyio.Event()

    follower, early = Follower(store), deque[JournalNews](maxlen=BUFFERED)

    async def noticed(notice: Msg) -> None:
        if notice.headers:
            news.set()
        elif isinstance(found := live_news(notice.data), JournalNews):
            early.append(found)
            news.set()

    async with store.bus.subscribed(store.names.feed(keys), noticed):
        journals: list[CaughtUp | JournalNews] = [CaughtUp()]
        while True:
            news = anyio.Event()
            async for after, entry in SessionLog(store, keys, whole=True).read(after):  # noqa: B020
                for event in await follower.events((after, entry)):
                    yield event
            for each in journals:
                for event in await follower.events(each):
                    yield event
            if not follow:
                return
            with anyio.move_on_after(QUIET_SECONDS):
                await news.wait()
            journals = [early.popleft() for _ in range(len(early))]
