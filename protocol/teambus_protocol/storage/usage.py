"""The stored totals of usage: pages for each team and day, a bookmark in the logs, and users' names.

They share the logs' stream, so they can never be ahead of the logs after a restore or a lost write. A page knows a user
only by a hash. The name is stored apart, for as long as the user has a session.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.usage import Table, Total
from teambus_protocol.schema.users import user_hash
from teambus_protocol.storage.content import pack, unpack

T = TypeVar("T")
TEAM_PAGE = "team"
USER_PAGES = tuple("0123456789abcdef")
"""A day's users are spread over these, by the first digit of their hash."""
_CONTENT_KEY = "=usage.pages"
"""Where a page goes that is too large for one message. No session's key holds `=`."""


class Page(Wire, frozen=True):
    counted: int = 0
    """It has all that the entries up to this sequence add to it."""
    totals: dict[Table, dict[str, Total]] = {}


class PageMark(Wire, frozen=True, array_like=True):
    """Says that a page was stored with at least this `counted`."""

    team: str
    day: int
    page: str
    counted: int


class Bookmark(Wire, frozen=True):
    counted: int = 0
    """Every page has all up to this sequence."""
    days: dict[str, tuple[int, int]] = {}
    """By team, the first and the last that have pages."""
    marks: tuple[PageMark, ...] = ()
    """For the pages of each team's last two days. A page's old version is deleted when it is written again, so a store
    that loses its last writes can be left with neither version, and still have this bookmark."""


def page_for(by: Table, key: str) -> str:
    return (key[:1] or USER_PAGES[0]) if by == "user" else TEAM_PAGE


class UsageStore:
    """It changes pages only over the connection that it was made with. Behind a later one, entries may be lost."""

    def __init__(self, store: Store) -> None:
        self._store, self._names, self._stream = store, store.names, store.names.sessions
        self._connected_at = store.bus.reconnected_at

    @property
    def can_change(self) -> bool:
        return self._connected_at == self._store.bus.reconnected_at

    async def bookmark(self) -> Bookmark:
        return (await self._read([self._names.usage_bookmark()], Bookmark))[0]

    async def pages(self, team: str, days: Iterable[int], page: str) -> list[Page]:
        return await self._read([self._names.usage_page(team, day, page) for day in days], Page)

    async def change_bookmark(self, change: Callable[[Bookmark], Bookmark]) -> None:
        await self._change(self._names.usage_bookmark(), Bookmark, change)

    async def change_page(self, team: str, day: int, page: str, change: Callable[[Page], Page]) -> None:
        await self._change(self._names.usage_page(team, day, page), Page, change)

    async def names_of(self, team: str, hashes: Sequence[str]) -> dict[str, str]:
        """By hash. Erased users are left out."""
        found = await self._store.last_many(self._stream, [self._names.user_name(team, each) for each in hashes])
        return {each: codec.decode(stored.data, str) for each, stored in zip(hashes, found, strict=True) if stored}

    async def keep_name(self, team: str, user_id: str) -> None:
        subject = self._names.user_name(team, user_hash(user_id))
        if not await self._store.last(self._stream, subject):
            await self._store.append(subject, codec.encode(user_id))

    async def erase_name(self, team: str, user_id: str) -> None:
        await self._store.wipe(self._stream, self._names.user_name(team, user_hash(user_id)))

    async def _read(self, subjects: list[str], kind: type[T]) -> list[T]:
        found = await self._store.last_many(self._stream, subjects)
        try:
            return [await unpack(self._store, stored.data, kind) if stored else kind() for stored in found]
        except Damaged:
            if found == await self._store.last_many(self._stream, subjects):
                raise
        return await self._read(subjects, kind)  # A large one was replaced while we read its parts.

    async def _change(self, subject: str, kind: type[T], change: Callable[[T], T]) -> None:
        """`change` must do no harm if it is applied twice."""
        store = self._store
        while self.can_change:
            stored = await store.last(self._stream, subject)
            before = await unpack(store, stored.data, kind) if stored else kind()
            if (after := change(before)) == before:
                return
            data = await pack(store, after, _CONTENT_KEY, lasting=True)
            try:
                await store.append_after(
                    self._stream, subject, data, stored.seq if stored else 0, connected_at=self._connected_at
                )
            except Conflict:
                continue
            if stored:
                parts = codec.open_envelope(stored.data, kind).parts
                for seq in (stored.seq, *(parts.seqs if parts else ())):
                    await store.delete(self._stream, seq)
            return
