"""Reading a queue from what it has delivered, for as long as that is certain to be all of it.

The server numbers a queue's deliveries. Counting from a moment when none was unacknowledged, a process that has had
every number, and has given nothing back, holds all that the queue does. A second replica, a lost delivery or a
reconnection breaks the count, and reads then go to the server.
"""

from teambus_protocol.store import Store, Stored


class Mirror:
    def __init__(self, store: Store, stream: str) -> None:
        self._store, self._stream = store, stream
        self._delivered: int | None = None
        """The number of the latest delivery, unless the count is broken."""
        self._caught_up = False
        self._subjects: dict[str, dict[int, Stored]] = {}

    @property
    def broken(self) -> bool:
        return self._delivered is None

    def count_from(self, delivered: int) -> None:
        """Every delivery up to this one has been acknowledged."""
        self._delivered, self._caught_up, self._subjects = delivered, False, {}

    def lose_count(self) -> None:
        self._delivered, self._subjects = None, {}

    def add(self, message: Stored, number: int, *, again: bool, last: bool) -> None:
        if again or self._delivered != number - 1:
            return self.lose_count()
        self._delivered, self._caught_up = number, last
        self._subjects.setdefault(message.subject, {})[message.seq] = message
        return None

    def remove(self, message: Stored) -> None:
        if (held := self._subjects.get(message.subject)) and held.pop(message.seq, None) and not held:
            del self._subjects[message.subject]

    async def next(self, subject: str, after: int) -> Stored | None:
        """The subject's oldest message after `after`, as of the latest delivery or later."""
        for seq, message in self._subjects.get(subject, {}).items():
            if seq > after:
                return message
        return None if self._caught_up and not self.broken else await self._store.next(self._stream, subject, after)
