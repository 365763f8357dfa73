"""Listing what is stored: tasks and sessions newest first, and waits and a team's events oldest first."""

from collections.abc import AsyncGenerator
from typing import TypeVar

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from teambus.client.feed import QUIET_SECONDS
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Approval, Question
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.events import Event, events_of
from teambus_protocol.schema.ids import session_key, team_keys
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.index import Index, SessionRow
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


class SessionSummary(Struct, frozen=True):
    session_id: str
    team: str
    agent_name: str
    status: str
    banned: bool
    at: float
    cursor: int


Row = TypeVar("Row", TaskSummary, SessionSummary)
Listing = AsyncGenerator[Row | int, None]
"""Rows, and the cursor of each that was passed over, so that a fruitless search can be stopped and taken up again."""


async def rows_of(listing: Listing[Row]) -> AsyncGenerator[Row, None]:
    async for found in listing:
        if not isinstance(found, int):
            yield found


async def tasks(
    link: Link, team: str | None, session_id: str | None, search: str, before: int | None, wanted: str | None = None
) -> Listing[TaskSummary]:
    store, statuses = await link.store(), (wanted, "awaiting_approval") if wanted == "waiting" else (wanted,)
    async for stored in store.scan_backwards(store.names.sessions, store.names.task(None), before):
        try:
            record = codec.decode(stored.data, TaskRecord)
        except Undecodable:
            continue
        text = f"{record.task_id}\n{record.session_id}\n{record.preview}".casefold()
        if team in (None, record.team) and session_id in (None, record.session_id) and search.casefold() in text:
            status = await _status(link, stored.seq, record)
            if wanted is None or status in statuses:
                where = record.task_id, record.team, record.session_id
                yield TaskSummary(*where, status, record.preview, record.at, stored.seq)
                continue
        yield stored.seq


async def _status(link: Link, seq: int, record: TaskRecord) -> str:
    store = await link.store()
    if final := await Index(store).final_status(record.task_id, seq):
        return final
    state = (await load(store, record.key)).state
    if state.task and state.task.id == record.task_id:
        return state.status()
    # Unless it is queued, it has not been accepted, or its row is still to be written.
    handle = TaskHandle(link, record.task_id, (seq, record))
    return "queued" if state.is_queued(record.task_id) else await handle.status()


async def sessions(link: Link, team: str | None, search: str, before: int | None) -> Listing[SessionSummary]:
    store, seen, teams = await link.store(), set[str](), dict[str, TeamSpec]()
    names, keys = store.names, f"{ALL}.{ALL}" if team is None else team_keys(team)
    indexed = await Index(store).is_built()  # It is not in a store that no coordinator of this format has served.
    where = (names.index, names.session_row(keys)) if indexed else (names.sessions, names.log(keys))
    async for stored in store.scan_backwards(*where, before):
        if (key := ".".join(stored.subject.split(".")[-2:])) not in seen:
            seen.add(key)
            row = await unpack(store, stored.data, SessionRow) if indexed else (await load(store, key)).row()
            on_earlier_page = not indexed and before and row.seq >= before
            is_wanted = search.casefold() in row.session_id.casefold() and not on_earlier_page
            if is_wanted and (row := await _checked(store, key, row)).status != "absent":
                spec = teams[row.team] = teams.get(row.team) or await link.team(row.team)
                active = (spec.member(row.agent_id) or spec.default).name
                yield SessionSummary(row.session_id, row.team, active, row.status, row.banned, row.at, stored.seq)
                continue
        yield stored.seq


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

    async def noticed(notice: Msg) -> None:
        if notice.headers:
            news.set()

    async with store.bus.subscribed(store.names.feed(keys), noticed):
        while True:
            news = anyio.Event()
            async for after, entry in SessionLog(store, keys, whole=True).read(after):  # noqa: B020
                for event in events_of(after, entry):
                    yield event
            if not follow:
                return
            with anyio.move_on_after(QUIET_SECONDS):
                await news.wait()
