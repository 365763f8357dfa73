"""Reading the messages that excerpts name. A log entry never changes, so each is fetched once and then kept."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema.changes import TasksArchived, messages_in
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.earlier import Archive, ArchivedTask
from teambus_protocol.schema.messages import Excerpt, Message
from teambus_protocol.storage.session_log import SessionLog

CACHE_BYTES = 16 * 1024 * 1024
_REPLACED = "An entry of the session's log was lost, and another has its sequence."


class _Opened(NamedTuple):
    """What is kept of one entry."""

    messages: list[tuple[Message, ...]]
    """Of each change."""
    archives: dict[int, Archive]
    """By the position of their changes."""
    size: int


class HistoryReader:
    """Its methods raise `Damaged` if an entry is not there, as when the session has been deleted."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: OrderedDict[tuple[str, int], _Opened] = OrderedDict()
        """The one that was used least recently comes first."""
        self._size = 0

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0

    async def read(self, key: str, excerpts: Sequence[Excerpt]) -> list[Message]:
        found = await self._entries_at(key, {excerpt.seq for excerpt in excerpts})
        if any(excerpt.change >= len(found[excerpt.seq].messages) for excerpt in excerpts):
            raise Damaged(_REPLACED)
        return [message for each in excerpts for message in each.of(found[each.seq].messages[each.change])]

    async def latest_archived(self, key: str, archive: Archive, past: str, count: int) -> list[ArchivedTask]:
        """Returns the latest `count` tasks of that past in the chain that ends with `archive`, oldest first."""
        tasks = [task for task in reversed(archive.tasks) if past in task.pasts]
        while len(tasks) < count and (place := archive.older):
            archives = (await self._entries_at(key, {place.seq}))[place.seq].archives
            if place.change not in archives:
                raise Damaged(_REPLACED)
            archive = archives[place.change]
            tasks += (task for task in reversed(archive.tasks) if past in task.pasts)
        if len(tasks) < count:
            raise Damaged("The session's archive lacks some of its tasks.")
        return tasks[:count][::-1]

    async def _entries_at(self, key: str, seqs: set[int]) -> dict[int, _Opened]:
        found = {seq: self._entries[key, seq] for seq in seqs if (key, seq) in self._entries}
        missing = list(seqs - found.keys())
        for seq, stored in zip(missing, await self._store.get_many(self._store.names.sessions, missing), strict=True):
            found[seq] = await self._open(key, stored)
        for seq, entry in found.items():
            self._keep((key, seq), entry)
        return found

    async def _open(self, key: str, stored: Stored | None) -> _Opened:
        if stored and stored.subject == self._store.names.log(key):
            changes = (await SessionLog(self._store, key, whole=True).open(stored)).changes
            if messages := [messages_in(change) for change in changes]:
                archives = {n: each.archive for n, each in enumerate(changes) if isinstance(each, TasksArchived)}
                text = sum(len(message.content) for some in messages for message in some)
                return _Opened(messages, archives, max(text, len(stored.data)))
        raise Damaged("An entry of the session's log is missing.")

    def _keep(self, name: tuple[str, int], entry: _Opened) -> None:
        self._size += 0 if name in self._entries else entry.size
        self._entries[name] = entry
        self._entries.move_to_end(name)
        while self._size > CACHE_BYTES:
            self._size -= self._entries.popitem(last=False)[1].size
