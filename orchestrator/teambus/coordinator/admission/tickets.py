"""A coordinator's part in admission: keeping its copy of the lanes in step with the store and with other replicas.

A ticket stays in the stream of inboxes until its task has been let in, and no consumer takes it. Every coordinator
hears each one as it is stored, and lists them all now and then in case it has missed one.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import cast

import anyio
from anyio.abc import TaskStatus
from nats.aio.msg import Msg

from teambus.coordinator.admission.lanes import Lanes
from teambus.coordinator.admission.news import News
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.commands import Ticket
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.options import PRIORITIES, Priority
from teambus_protocol.telemetry.logs import log

REVIEW_SECONDS = 0.2
STALE_LEADER_SECONDS = 60
"""A ticket that is ahead of its session's log for longer than this is of entries that the store has lost."""

LetIn = Callable[[str], Awaitable[int]]
"""Gives a session room for its held task, and returns the position that its log has then reached."""


class Told(Wire, frozen=True):
    """What one coordinator tells the others. With neither of its parts, it has just connected."""

    sender: str
    news: News | None = None
    lets_in: tuple[str, Priority] | None = None


class Admission:
    def __init__(self, store: Store, team: str, deadline: float) -> None:
        self.lanes = Lanes(deadline)
        self._store, self._bus, self._names, self._team = store, store.bus, store.names, team
        self._peers: set[str] = set()
        self._letting_in: set[tuple[str, Priority]] = set()
        self._may_have_room = anyio.Event()

    def note(self, news: News) -> None:
        self.lanes.take(news)
        if self.lanes.tickets:
            self._may_have_room.set()

    async def tell_peers(self, news: News) -> None:
        await self._tell(Told(self._bus.instance, news))

    async def run(self, let_in: LetIn, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        names, keys = self._names, team_keys(self._team)
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._bus.subscribed(names.admission(self._team), self._hear_peer))
            for priority in PRIORITIES:
                await stack.enter_async_context(self._bus.subscribed(names.ticket(keys, priority), self._hear_ticket))
            await self._read_tickets()
            if self.lanes.tickets:
                self.lanes.start_slowly()
            task_status.started()
            async with anyio.create_task_group() as group:
                group.start_soon(self._keep_in_step)
                group.start_soon(self._review)
                while True:
                    self._may_have_room = anyio.Event()
                    while chosen := self.lanes.next_in():
                        self.lanes.let_in(*chosen)
                        self._letting_in.add(chosen)
                        group.start_soon(self._let_in, let_in, *chosen)
                    await self._may_have_room.wait()

    async def _let_in(self, let_in: LetIn, key: str, priority: Priority) -> None:
        """Two replicas may choose one ticket, and it may outlive its task. The log's compare-and-set sorts that out."""
        try:
            await self._tell(Told(self._bus.instance, lets_in=(key, priority)))
            reached = await let_in(key)
            if stored := await self._store.next(self._names.inboxes, self._names.ticket(key, priority), 0):
                is_used = codec.decode(stored.data, Ticket).seq <= reached
                if is_used or stored.stored_at < time.time() - STALE_LEADER_SECONDS:
                    await self._store.delete(self._names.inboxes, stored.seq)
        except Exception:
            log().exception("a held task could not be let in, and will be tried again", key=key)
            self.lanes.forget(key)
        finally:
            self._letting_in.discard((key, priority))

    async def _review(self) -> None:
        """Room that a peer's task has left is for that peer to fill. It is filled here only if it stays free."""
        while True:
            await anyio.sleep(REVIEW_SECONDS)
            self.lanes.review_doors()
            self._may_have_room.set()

    async def _keep_in_step(self) -> None:
        while True:
            await self._bus.publish(self._names.admission(self._team), codec.encode(Told(self._bus.instance)))
            await anyio.sleep(self._bus.settings.lease)
            await self._read_tickets()

    async def _read_tickets(self) -> None:
        store, names = self._store, self._names
        known, letting_in = set(self.lanes.tickets), set(self._letting_in)
        listed = {
            (names.key_in(subject), priority)
            for priority in PRIORITIES
            for subject in await store.subjects(names.inboxes, names.ticket(team_keys(self._team), priority))
        }
        for gone in known - listed:
            self.lanes.drop_ticket(*gone)
        missed = listed - known - letting_in - self._letting_in - set(self.lanes.tickets)
        found = await store.last_many(names.inboxes, [names.ticket(*each) for each in missed])
        for stored in sorted(filter(None, found), key=lambda stored: stored.seq):
            self._add_ticket(stored.subject, stored.data)

    async def _hear_ticket(self, message: Msg) -> None:
        self._add_ticket(message.subject, message.data)

    def _add_ticket(self, subject: str, data: bytes) -> None:
        with contextlib.suppress(codec.Undecodable):
            priority = cast(Priority, subject.rpartition(".")[2])
            self.lanes.add_ticket(self._names.key_in(subject), priority, codec.decode(data, Ticket))
            self._may_have_room.set()

    async def _tell(self, told: Told) -> None:
        if self._peers:
            await self._bus.publish(self._names.admission(self._team), codec.encode(told))

    async def _hear_peer(self, message: Msg) -> None:
        try:
            told = codec.decode(message.data, Told)
        except codec.Undecodable:
            return
        if told.sender == self._bus.instance:
            return
        if told.sender not in self._peers:
            self._peers.add(told.sender)
            await self._tell(Told(self._bus.instance))
        if told.lets_in:
            self.lanes.let_in(*told.lets_in)
        if told.news:
            self.lanes.take(told.news)
