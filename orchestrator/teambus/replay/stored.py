"""A copy of all that is stored of one session, and a store in memory that holds it."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from teambus.coordinator.replay import load
from teambus_protocol.bus.connection import Headers
from teambus_protocol.bus.jetstream import Conflict, Store, Stored
from teambus_protocol.bus.names import Names
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Entry, TurnEnded
from teambus_protocol.schema.ids import session_key
from teambus_protocol.schema.messages import unanswered
from teambus_protocol.schema.steps import in_call_order
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.registry import Roster

FIRST_SCRATCH_SEQUENCE = 2**52
"""Beyond any that a real stream reaches, and still exact in every reader of JSON."""


@dataclass(frozen=True)
class StoredSession:
    namespace: str
    roster: Roster
    session_id: str
    messages: list[Stored]
    """Its log's entries, and the content that those name."""

    @property
    def key(self) -> str:
        return session_key(self.roster.defined.name, self.session_id)


async def copy_session(store: Store, roster: Roster, session_id: str) -> StoredSession:
    """What its open turns have done so far is added as one more entry."""
    names, key = store.names, session_key(roster.defined.name, session_id)
    loaded = await load(store, key)
    under_way = []
    for thread_id, turn in loaded.state.turns().items():
        assert loaded.state.task
        task_id, before = loaded.state.task.id, loaded.state.task.threads[thread_id].messages
        await (journal := Journal(store, key, turn.number, unanswered(before))).read()
        steps, cut_off = in_call_order(journal.steps, before), journal.unended_calls()
        under_way.append(TurnEnded(task_id, thread_id, turn.number, turn.agent_name, steps, cut_off=cut_off))
    messages = [each async for each in store.scan(names.sessions, names.log(key), until=loaded.seq)]
    for subject in names.content(names.sessions, key), names.tool_content(f"{key}.*", "*"):
        messages += [each async for each in store.scan(names.sessions, subject)]
    if under_way:
        entry = Entry(team=loaded.team, session_id=session_id, at=loaded.at, writer="copy", previous=loaded.seq)
        data = codec.encode(replace(entry, changes=tuple(under_way)))
        messages.append(Stored(names.log(key), FIRST_SCRATCH_SEQUENCE, data))
    return StoredSession(store.bus.settings.namespace, roster, session_id, messages)


class ScratchStore(Store):
    """It has no connection, so nothing that a replay does can reach the bus."""

    def __init__(self, session: StoredSession) -> None:
        self.names = Names(session.namespace)
        self._messages: dict[int, Stored] = {}
        self._by_subject = defaultdict[str, list[int]](list)
        self._sequences = itertools.count(FIRST_SCRATCH_SEQUENCE + 1)
        for message in session.messages:
            self._keep(message)

    async def append(
        self, subject: str, data: bytes, headers: Headers = None, *, connected_at: float | None = None
    ) -> int:
        self._keep(message := Stored(subject, next(self._sequences), data))
        return message.seq

    async def append_after(
        self, stream: str, subject: str, data: bytes, expected: int, *, connected_at: float | None = None
    ) -> int:
        if (self._by_subject[subject] or [0])[-1] != expected:
            raise Conflict
        return await self.append(subject, data)

    async def get(self, stream: str, seq: int) -> Stored | None:
        return self._messages.get(seq)

    async def get_many(self, stream: str, seqs: Sequence[int]) -> list[Stored | None]:
        return [self._messages.get(seq) for seq in seqs]

    async def last(self, stream: str, subject: str) -> Stored | None:
        return self._messages[seqs[-1]] if (seqs := self._by_subject[subject]) else None

    async def next(self, stream: str, subject: str, after: int) -> Stored | None:
        seqs = self._by_subject[subject]
        place = bisect.bisect_right(seqs, after)
        return self._messages[seqs[place]] if place < len(seqs) else None

    def _keep(self, message: Stored) -> None:
        self._messages[message.seq] = message
        self._by_subject[message.subject].append(message.seq)
