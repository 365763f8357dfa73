"""Adding the logs' new entries to the totals of usage, so that nobody need read a log to learn those.

Any coordinator does this for all named teams. Each page notes how far it has counted in the same write as its totals,
so an entry counts once, however many coordinators are at it and wherever one is killed.
"""

import functools
from collections import defaultdict
from typing import NamedTuple

import anyio

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.changes import Entry
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.ids import is_unnamed
from teambus_protocol.schema.usage import Addition, Total, additions_in, day_of
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.usage import Bookmark, Page, PageMark, UsageStore, page_for
from teambus_protocol.telemetry.logs import log

EVERY_SECONDS = 5
ENTRIES_AT_ONCE = 5000


class Counted(NamedTuple):
    """What one entry adds."""

    seq: int
    team: str
    day: int
    additions: list[Addition]

    @classmethod
    def of(cls, seq: int, entry: Entry) -> "Counted":
        return cls(seq, entry.team, day_of(entry.at), [] if is_unnamed(entry.team) else [*additions_in(entry)])


class Tally:
    def __init__(self, store: Store) -> None:
        self._store, self._usage = store, UsageStore(store)
        self._counting = anyio.Lock()
        self._has_checked_pages = False
        self._own: dict[int, Counted] = {}
        """The entries that this process has stored, which it need not read again."""

    def note(self, seq: int, entry: Entry) -> None:
        if not is_unnamed(entry.team):
            self._own[seq] = Counted.of(seq, entry)

    async def run(self) -> None:
        while True:
            await anyio.sleep(EVERY_SECONDS)
            await self.try_to_catch_up()

    async def try_to_catch_up(self) -> None:
        try:
            await self.catch_up()
        except Exception:
            log().exception("usage could not be counted, and will be tried again")

    async def catch_up(self) -> None:
        """Returns once all that is stored by now has been counted."""
        async with self._counting:
            while not await self._count_some():
                pass

    async def _count_some(self) -> bool:
        """Returns whether it has reached the end."""
        store = self._store
        if not self._usage.can_change:  # The store may have lost entries, and used their sequences again.
            self._usage, self._own, self._has_checked_pages = UsageStore(store), {}, False
        if not self._has_checked_pages:
            await self._go_back_for_lost_pages()
            self._has_checked_pages = True
        after = (await self._usage.bookmark()).counted
        self._own = {seq: each for seq, each in self._own.items() if seq > after}
        end, entries = (await store.info(store.names.sessions)).state["last_seq"], list[Counted]()
        while after < end and len(entries) < ENTRIES_AT_ONCE and (entry := await self._entry_after(after)):
            entries.append(entry)
            after = entry.seq
        if entries:
            await self._add(entries)
        return len(entries) < ENTRIES_AT_ONCE and self._usage.can_change

    async def _go_back_for_lost_pages(self) -> None:
        """Moves the bookmark back to where a page now stands. The other pages pass over what they already have."""
        for mark in (await self._usage.bookmark()).marks:
            [page] = await self._usage.pages(mark.team, [mark.day], mark.page)
            if page.counted < mark.counted:
                log().warning("counting usage again, since the store has lost a page of it", team=mark.team)
                await self._usage.change_bookmark(functools.partial(_moved_back, page.counted, mark))

    async def _entry_after(self, seq: int) -> Counted | None:
        if own := self._own.get(seq + 1):
            return own
        names = self._store.names
        stored = await self._store.next(names.sessions, names.log(f"{ALL}.{ALL}"), seq)
        return (self._own.get(stored.seq) or await self._read(stored)) if stored else None

    async def _read(self, stored: Stored) -> Counted:
        try:
            return Counted.of(stored.seq, await unpack(self._store, stored.data, Entry))
        except Undecodable as error:
            log().warning("usage leaves out a log entry that cannot be read", seq=stored.seq, cause=str(error))
            return Counted(stored.seq, "", 0, [])

    async def _add(self, entries: list[Counted]) -> None:
        by_page = defaultdict[tuple[str, int, str], list[tuple[int, Addition]]](list)
        for entry in entries:
            for addition in entry.additions:
                by_page[entry.team, entry.day, page_for(addition.by, addition.key)].append((entry.seq, addition))
        counted = entries[-1].seq
        for (team, day, page), additions in by_page.items():
            await self._usage.change_page(team, day, page, functools.partial(_with_additions, additions, counted))
        marks = [PageMark(*where, counted) for where in by_page]
        await self._usage.change_bookmark(functools.partial(_moved_on, counted, marks))


def _with_additions(additions: list[tuple[int, Addition]], counted: int, page: Page) -> Page:
    totals = {by: dict(rows) for by, rows in page.totals.items()}
    for seq, (by, key, total) in additions:
        if seq > page.counted:
            rows = totals.setdefault(by, {})
            rows[key] = rows.get(key, Total()) + total
    return Page(max(counted, page.counted), totals)


def _moved_on(counted: int, new_marks: list[PageMark], bookmark: Bookmark) -> Bookmark:
    days = dict(bookmark.days)
    for mark in new_marks:
        first, last = days.get(mark.team, (mark.day, mark.day))
        days[mark.team] = min(first, mark.day), max(last, mark.day)
    oldest_first = sorted([*bookmark.marks, *new_marks], key=lambda mark: mark.counted)
    latest = {(mark.team, mark.day, mark.page): mark for mark in oldest_first if mark.day >= days[mark.team][1] - 1}
    return Bookmark(max(counted, bookmark.counted), days, tuple(latest[page] for page in sorted(latest)))


def _moved_back(counted: int, lost: PageMark, bookmark: Bookmark) -> Bookmark:
    marks = tuple(mark for mark in bookmark.marks if mark != lost)
    return Bookmark(min(counted, bookmark.counted), bookmark.days, marks)
