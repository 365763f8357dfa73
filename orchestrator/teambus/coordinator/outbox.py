"""Sending what a session's state calls for: turns, wake-ups, tickets, and the markers of waits."""

import functools
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from teambus.coordinator.replay import Replay
from teambus.core.briefing import turn_for
from teambus.core.kinds.base import Kind
from teambus.core.state import State
from teambus_protocol.schema import codec
from teambus_protocol.schema.commands import Command, Delete, SessionRef, Ticket, WakeUp
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.users import NO_USER, user_hash
from teambus_protocol.storage.content import pack_sealed
from teambus_protocol.storage.index import Index


class Parcel(NamedTuple):
    name: Hashable
    send: Callable[[], Awaitable[object]]
    is_stored: Callable[[], Awaitable[object]]


class Outbox:
    """Sending anything twice to the same store is harmless, so what another replica has sent is sent again."""

    def __init__(self, replay: Replay, kinds: Mapping[str, Kind]) -> None:
        self._replay, self._kinds, self._key = replay, kinds, replay.log.key
        self._store, self._names = replay.log.store, replay.log.store.names
        self._sent: set[Hashable] = set()

    def has_unsent_turns(self) -> bool:
        return any(("turn", turn.number) not in self._sent for turn in self._replay.state.turns().values())

    async def send(self, team: TeamSpec, connected_at: float) -> None:
        """Raises `Reconnected` if the connection over which the state was read has gone before its turns are sent.

        Behind a later one the store may have lost a turn's journal, and the turn would then run a second time.
        """
        parcels = list(self._parcels(team, self._replay.state, connected_at))
        for parcel in parcels:
            if parcel.name not in self._sent:
                await parcel.send()
        self._sent = {parcel.name for parcel in parcels}

    async def check_store(self, team: TeamSpec) -> None:
        """Counts as sent exactly what the store holds."""
        self._sent = {parcel.name for parcel in self._parcels(team, self._replay.state) if await parcel.is_stored()}

    def _parcels(self, team: TeamSpec, state: State, connected_at: float | None = None) -> Iterator[Parcel]:
        store, names, key, partial = self._store, self._names, self._key, functools.partial
        for thread_id, turn in state.turns().items():
            subject = names.turn(turn.queue, key, turn.number)
            send_turn = partial(self._send_turn, team, thread_id, subject, connected_at)
            yield Parcel(("turn", turn.number), send_turn, partial(store.last, names.turns, subject))
        for wait in state.waits():
            if wait.has_marker:
                ref = SessionRef(team.name, self._replay.session_id, self._replay.seq)
                put, is_stored = partial(Index(store).put_wait, wait.id, ref), partial(Index(store).has_wait, wait.id)
                yield Parcel(("marker", wait.id), put, is_stored)
            if wait.until:
                yield self._wake_up(wait.id, wait.until)
        for thread in state.threads().values():
            if thread.ending:
                yield self._wake_up("ending", thread.ending.until)
        if state.next_start:
            yield self._wake_up("start", state.next_start)
        if state.held:
            ticket = Ticket(self._replay.seq, state.held.queue, user_hash(state.owner or NO_USER), bool(state.task))
            subject = names.ticket(key, state.held.priority)
            send = partial(store.append, subject, codec.encode(ticket))
            yield Parcel(state.held, send, partial(store.last, names.inboxes, subject))
        if state.deletion and not state.task:
            command = Command(self._replay.session_id, Delete(after_clean_up=True))
            yield self._to_inbox(state.deletion, names.inbox(key), command)

    async def _send_turn(self, team: TeamSpec, thread_id: int, subject: str, connected_at: float | None) -> None:
        replay, store = self._replay, self._store
        turn = turn_for(team, self._kinds, replay.session_id, replay.state, thread_id, replay.seq, store.bus.instance)
        await store.append(subject, await pack_sealed(store, turn, self._key, turn.record), connected_at=connected_at)

    def _wake_up(self, owner: str, at: float) -> Parcel:
        return self._to_inbox((owner, at), self._names.wake_up(self._key), WakeUp(at))

    def _to_inbox(self, name: Hashable, subject: str, body: WakeUp | Command) -> Parcel:
        async def is_stored() -> bool:
            return codec.encode(body) in [each.data async for each in self._store.scan(self._names.inboxes, subject)]

        return Parcel(name, lambda: self._store.append(subject, codec.encode(body)), is_stored)
