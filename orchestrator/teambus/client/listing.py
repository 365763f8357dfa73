"""Searching and paging through what is stored, and the listings of sessions and of waits."""

import contextlib
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from teambus.client.access import owner_of
from teambus.client.link import Link
from teambus.client.pending import commands_in_inbox
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.calls import Approval, Question
from teambus_protocol.schema.commands import Submit
from teambus_protocol.schema.errors import TeamUnavailable
from teambus_protocol.schema.ids import session_key, team_keys
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.users import NO_USER, may_use, with_user
from teambus_protocol.storage.inbox import record_at
from teambus_protocol.storage.index import Index, SessionRow

PAGE_ROWS = 25
SCAN_SECONDS = 0.7
SHORTEST_PIECE_OF_ID = 4


class Search(NamedTuple):
    """Each of its words must be in the text, or the whole of it in an id."""

    query: str = ""
    shortest_piece: int = 1
    """A shorter query must be a whole part of an id. Random ids hold every short number by chance."""

    def in_text(self, text: str) -> bool:
        folded = text.casefold()
        return all(word in folded for word in self.query.casefold().split())

    def in_ids(self, *ids: str) -> bool:
        query, folded = self.query.casefold(), [id.casefold() for id in ids]
        if len(query) >= self.shortest_piece:
            return any(query in id for id in folded)
        return any(query in (id, id.strip(), *re.split(r"[\W_]+", id)) for id in folded)

    @classmethod
    def typed(cls, query: str) -> "Search":
        """Returns the search for what a person has typed into a box."""
        return cls(query.strip() or query, SHORTEST_PIECE_OF_ID)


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
    user_id: str | None = None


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


class Page(Struct, Generic[Row], frozen=True):
    rows: list[Row]
    before: int | None
    """Where the next page begins, unless this is the last."""
    timed_out: bool = False


async def page_of(listing: Listing[Row]) -> Page[Row]:
    """Reads one page of a listing, in bounded time."""
    rows, give_up = list[Row](), time.monotonic() + SCAN_SECONDS
    async with contextlib.aclosing(listing):
        async for found in listing:
            if not isinstance(found, int):
                if len(rows) == PAGE_ROWS:
                    return Page(rows, rows[-1].cursor)
                rows.append(found)
            if time.monotonic() > give_up:
                return Page(rows, found if isinstance(found, int) else found.cursor, timed_out=True)
    return Page(rows, None)


async def require_index(store: Store) -> None:
    """Raises `TeamUnavailable` if the store has sessions that its index may not know."""
    if not await Index(store).is_built() and await store.last(store.names.sessions, store.names.log(f"{ALL}.{ALL}")):
        raise TeamUnavailable(
            "This store's index is not built, so nothing can be listed yet. "
            "Start a team once, with `teambus up APP`, and its coordinator will build it."
        )


async def session_page(
    link: Link, team: str | None, search: Search, before: int | None, labels: Mapping[str, str], user_id: str | None
) -> Page[SessionSummary]:
    """Returns a page of sessions. Those that match only by their ids come last."""
    page = await page_of(sessions(link, team, search, before, labels, user_id))
    return replace(page, rows=sorted(page.rows, key=lambda row: not search.in_text(row.title)))


async def sessions(
    link: Link, team: str | None, search: Search, before: int | None, labels: Mapping[str, str], user_id: str | None
) -> Listing[SessionSummary]:
    store, teams = await link.store(), dict[str, TeamSpec]()
    await require_index(store)
    labels = with_user(labels, user_id)
    found = _labelled(store, team, before, labels) if labels else _all_sessions(store, team, before)
    async for cursor, row in found:
        if row and (search.in_text(row.title) or search.in_ids(row.session_id)):
            row = row if labels else await _checked(store, session_key(row.team, row.session_id), row)
            if row.status != "absent" and may_use(row.user_id or NO_USER, user_id):
                spec = teams[row.team] = teams.get(row.team) or await link.team(row.team)
                where, active = (row.session_id, row.team), (spec.member(row.agent_id) or spec.default).name
                yield SessionSummary(
                    *where, active, row.status, row.banned, row.at, cursor, row.labels, row.title, row.user_id or None
                )
                continue
        yield cursor


async def _all_sessions(
    store: Store, team: str | None, before: int | None
) -> AsyncIterator[tuple[int, SessionRow | None]]:
    keys = f"{ALL}.{ALL}" if team is None else team_keys(team)
    seen = set[str]()
    async for stored in store.scan_backwards(store.names.index, store.names.session_row(keys), before):
        row = None
        if stored.subject not in seen:
            seen.add(stored.subject)
            row = await Index(store).open_row(stored)
        yield stored.seq, row if row and row.team else None


async def _labelled(
    store: Store, team: str | None, before: int | None, labels: Mapping[str, str]
) -> AsyncIterator[tuple[int, SessionRow | None]]:
    """Yields the sessions that have all these labels, or once had.

    It goes by the inboxes and the logs, since an erasure must find a session whose row is still to be written.
    """
    coming = await _labelled_in_inboxes(store, team, labels)  # First, since a task moves from there to the log.
    found = [*await Index(store).labelled_sessions(labels, team)]
    lasts = await store.last_many(store.names.sessions, [store.names.log(key) for key, _ in found])
    places = [(last.seq, *each) for last, each in zip(lasts, found, strict=True) if last and each[0] not in coming]
    places += ((row.seq, key, row.deletions) for key, row in coming.items())
    for seq, key, deletions in sorted(places, reverse=True):
        if not (before and seq >= before):
            row = coming.get(key) or await current_row(store, key)
            yield seq, row if row.deletions == deletions else None


async def _labelled_in_inboxes(store: Store, team: str | None, labels: Mapping[str, str]) -> dict[str, SessionRow]:
    """Returns the sessions that will have these labels once their tasks are accepted, each as it will then be."""
    rows: dict[str, SessionRow] = {}
    async for stored, task in commands_in_inbox(store, f"{ALL}.{ALL}" if team is None else team_keys(team)):
        given = with_user(task.options.labels, task.options.user_id) if isinstance(task, Submit) else {}
        if not (isinstance(task, Submit) and labels.items() & given.items()):
            continue
        key = store.names.key_in(stored.subject)
        row, owner = rows.get(key) or await current_row(store, key), await owner_of(store, key)
        all_labels = row.labels | task.options.labels
        is_wanted = may_use(owner, task.options.user_id) and labels.items() <= with_user(all_labels, owner).items()
        if is_wanted and (record := await record_at(store, task.record)) and record.key == key:
            row = replace(row, team=record.team, session_id=record.session_id, labels=all_labels, user_id=owner)
            status = "running" if row.status in ("absent", "idle") else row.status
            rows[key] = replace(row, status=status, seq=max(row.seq, task.record), at=record.at)
    return rows


async def approvals(store: Store, team: str | None, user_id: str | None = None) -> list[Approval]:
    found = [approval async for row in _waiting(store, team, user_id) for approval in row.approvals]
    return sorted(found, key=lambda approval: approval.requested_at)


async def questions(store: Store, team: str | None, user_id: str | None = None) -> list[Question]:
    found = [question async for row in _waiting(store, team, user_id) for question in row.questions]
    return sorted(found, key=lambda question: question.asked_at)


async def _waiting(store: Store, team: str | None, user_id: str | None) -> AsyncGenerator[SessionRow, None]:
    for name, session_id in await Index(store).waiting_sessions():
        if team in (None, name):
            row = await current_row(store, session_key(name, session_id))
            if may_use(row.user_id or NO_USER, user_id):
                yield row


async def current_row(store: Store, key: str) -> SessionRow:
    return await _checked(store, key, (await Index(store).session(key))[1])


async def _checked(store: Store, key: str, row: SessionRow | None) -> SessionRow:
    """Returns the row if the log has not moved on since it was written, and otherwise makes it anew."""
    last = await store.last(store.names.sessions, store.names.log(key))
    return row if row and last and row.seq == last.seq else (await load(store, key)).row()
