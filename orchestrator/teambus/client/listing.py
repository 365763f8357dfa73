"""Listing what is stored: sessions newest first, and waits and a team's events oldest first."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Protocol, TypeVar

import anyio
from msgspec import Struct
from nats.aio.msg import Msg

from teambus.client.feed import BUFFERED, QUIET_SECONDS, CaughtUp, live_news
from teambus.client.link import Link
from teambus.client.live import Follower
from teambus.client.search import Search
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.calls import Approval, Question
from teambus_protocol.schema.events import Event, JournalNews
from teambus_protocol.schema.ids import session_key, team_keys
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.index import Index, SessionRow, label_tags
from teambus_protocol.storage.session_log import SessionLog


class SessionSummary(Struct, frozen=True):
    session_id: str
    team: str
    agent_name: str
    status: str
    banned: bool
    at: float
    cursor: int
    labels: dict[str, str] = {}
    title: str = ""
    """How its first message begins."""


class Listed(Protocol):
    @property
    def cursor(self) -> int: ...


Row = TypeVar("Row", bound=Listed)
Listing = AsyncGenerator[Row | int, None]
"""Rows, and the cursor of each that was passed over, so that a fruitless search can be stopped and taken up again."""


async def rows_of(listing: Listing[Row]) -> AsyncGenerator[Row, None]:
    async for found in listing:
        if not isinstance(found, int):
            yield found


async def sessions(
    link: Link, team: str | None, search: Search, before: int | None, labels: Mapping[str, str]
) -> Listing[SessionSummary]:
    store, teams = await link.store(), dict[str, TeamSpec]()
    found = _labelled(store, team, before, labels) if labels else _all_sessions(store, team, before)
    async for cursor, row in found:
        if row and (search.in_text(row.title) or search.in_ids(row.session_id)):
            row = await _checked(store, session_key(row.team, row.session_id), row)
            if row.status != "absent" and labels.items() <= row.labels.items():
                spec = teams[row.team] = teams.get(row.team) or await link.team(row.team)
                where, active = (row.session_id, row.team), (spec.member(row.agent_id) or spec.default).name
                yield SessionSummary(*where, active, row.status, row.banned, row.at, cursor, row.labels, row.title)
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
            yield seq, await current_row(store, key)


async def approvals(store: Store, team: str | None) -> list[Approval]:
    found = [approval async for row in _waiting(store, team) for approval in row.approvals]
    return sorted(found, key=lambda approval: approval.requested_at)


async def questions(store: Store, team: str | None) -> list[Question]:
    found = [question async for row in _waiting(store, team) for question in row.questions]
    return sorted(found, key=lambda question: question.asked_at)


async def _waiting(store: Store, team: str | None) -> AsyncGenerator[SessionRow, None]:
    for name, session_id in await Index(store).waiting_sessions():
        if team in (None, name):
            yield await current_row(store, session_key(name, session_id))


async def current_row(store: Store, key: str) -> SessionRow:
    return await _checked(store, key, (await Index(store).session(key))[1])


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
