"""Reading the messages that excerpts name. A log entry never changes, so each is fetched once and then kept."""

from collections import OrderedDict
from collections.abc import Sequence

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema.changes import messages_in
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.messages import Excerpt, Message
from teambus_protocol.storage.session_log import SessionLog

CACHE_BYTES = 16 * 1024 * 1024

Messages = tuple[Message, ...]


class HistoryReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: OrderedDict[tuple[str, int], tuple[list[Messages], int]] = OrderedDict()
        """The messages of each change, and their size. The entry that was used least recently comes first."""
        self._size = 0

    def clear(self) -> None:
        self._entries.clear()
        self._size = 0

    async def read(self, key: str, excerpts: Sequence[Excerpt]) -> list[Message]:
        """Raises `Damaged` if an entry is not there, as when the session has been deleted."""
        wanted = {excerpt.seq for excerpt in excerpts}
        found = {seq: self._entries[key, seq] for seq in wanted if (key, seq) in self._entries}
        missing = list(wanted - found.keys())
        for seq, stored in zip(missing, await self._store.get_many(self._store.names.sessions, missing), strict=True):
            found[seq] = await self._open(key, stored)
        for seq, entry in found.items():
            self._keep((key, seq), entry)
        if any(excerpt.change >= len(found[excerpt.seq][0]) for excerpt in excerpts):
            raise Damaged("An entry of the session's log was lost, and another has its sequence.")
        return [message for excerpt in excerpts for message in excerpt.of(found[excerpt.seq][0][excerpt.change])]

    async def _open(self, key: str, stored: Stored | None) -> tuple[list[Messages], int]:
        if stored and stored.subject == self._store.names.log(key):
            entry = await SessionLog(self._store, key, whole=True).open(stored)
            if changes := [messages_in(change) for change in entry.changes]:
                text = sum(len(message.content) for messages in changes for message in messages)
                return changes, max(text, len(stored.data))
        raise Damaged("An entry of the session's log is missing.")

    def _keep(self, name: tuple[str, int], entry: tuple[list[Messages], int]) -> None:
        self._size += 0 if name in self._entries else entry[1]
        self._entries[name] = entry
        self._entries.move_to_end(name)
        while self._size > CACHE_BYTES:
            self._size -= self._entries.popitem(last=False)[1][1]
