"""Following one task: its view, its events, and why it stands still."""

import time
from collections.abc import Callable
from typing import Any

import anyio

from teambus.client.access import find_task
from teambus.client.delays import Delay, describe_wait
from teambus.client.events import EventMaker, live_event
from teambus.client.follow import QUIET_SECONDS, Feed, News, Quiet
from teambus.client.link import Link
from teambus.client.view import TaskView
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.errors import NotFound, WaitTimeout
from teambus_protocol.schema.events import Event, EventType
from teambus_protocol.storage.session_log import SessionLog

ABANDONED_AFTER_SECONDS = 40
"""Longer than a client goes on trying to enqueue a task whose id it has claimed."""

Report = Callable[[str], None]


class TaskFollower:
    """Keeps the view of a task up to date from a feed that begins at the task's record, and makes its events."""

    def __init__(
        self,
        link: Link,
        seq: int,
        record: TaskRecord,
        feed: Feed,
        *,
        detailed: bool,
        timeout: float | None = None,
        report: Report | None = None,
        cursor: Cursor | None = None,
    ) -> None:
        """Without `detailed`, the only events are `waiting` and `task_finished`. `report` is told of each wait."""
        self.view = TaskView(seq, record)
        self._link = link
        self._seq = seq
        self._record = record
        self._feed = feed
        self._cursor = cursor or Cursor()
        self._maker = EventMaker(feed.store, self._cursor) if detailed else None
        self._give_up = None if timeout is None else anyio.current_time() + timeout
        self._report = report
        self._reported: set[str] = set()
        self._delay: Delay | None = None
        self._seemed_lost = False
        self._in_doubt_since: float | None = None
        """Set after a reconnection, until the log is seen to still hold the entry that accepted the task."""
        self._connected_at = feed.store.bus.reconnected_at

    async def advance(self) -> list[Event]:
        """Waits for the next news, and returns the task's events in it. Once it has a result, that is the last one."""
        news = await self._next_news()
        if isinstance(news, Quiet):
            return await self._look_into_silence()
        if isinstance(news, tuple):
            self.view.note(*news)
            self._feed.quiet_seconds = QUIET_SECONDS
        if self._report and not self._feed.behind:  # A wait that is read from the past may have ended since.
            self._report_new_waits(self._report)
        events = self._own(await self._maker.events(news)) if self._maker else []
        if self.view.joined:
            await self._go_over_to(self.view.joined)
        elif self.view.result and (not self._maker or self.view.was_deleted):
            events.append(self._event("task_finished", result=self.view.result))
        return events

    def _own(self, events: list[Event]) -> list[Event]:
        """The task's events. From the one in which its message joins another task, they are that task's."""
        task_id, joined = self.view.task_id, self.view.joined
        joins_at = next((n for n, event in enumerate(events) if event.message_id == task_id), 0)
        return [
            event
            for n, event in enumerate(events)
            if event.task_id == task_id or (joined and event.task_id == joined and n >= joins_at)
        ]

    async def _go_over_to(self, task_id: str) -> None:
        """Reads that task from its start, to learn how it stands. Its events up to here are not given."""
        self._cursor.skip_what_was_given()
        self._seq, self._record = await find_task(self._link, task_id)
        self.view = TaskView(self._seq, self._record)
        self._maker = self._maker and EventMaker(self._feed.store, self._cursor)
        self._feed.start_again(self._seq)

    async def _next_news(self) -> News:
        if self._give_up is None:
            return await anext(self._feed)
        with anyio.CancelScope(deadline=self._give_up):
            return await anext(self._feed)
        raise WaitTimeout(self.view.task_id)

    def _report_new_waits(self, report: Report) -> None:
        for wait in self.view.waits:
            if wait.id not in self._reported:
                self._reported.add(wait.id)
                report(f"The team {self.view.team!r} waits for {describe_wait(wait)}")

    async def _look_into_silence(self) -> list[Event]:
        """Returns a `waiting` event if the task stands still for a new reason. Raises `NotFound` if it is lost."""
        view = self.view
        if self._feed.store.bus.reconnected_at != self._connected_at:
            await self._check_record()
            self._in_doubt_since = time.time() if view.accepted else None
        if self._in_doubt_since:
            await self._check_log(self._in_doubt_since)
        seems_lost = not view.accepted and await self._seems_lost()
        if seems_lost and self._seemed_lost:  # The log was read again in between, so it was not merely on its way.
            raise NotFound(f"The task {view.task_id!r} was never accepted, or was deleted. Submit it again.")
        self._seemed_lost = seems_lost

        # Thousands of tasks can stand still for long, and their waiters must not be a load.
        is_parked = view.held or view.start_at or (view.waits and not view.turns)
        self._feed.quiet_seconds = min(self._feed.quiet_seconds * 2, 30) if is_parked else QUIET_SECONDS

        queued = bool(view.accepted) and not view.started
        before = self._delay
        delays = await self._link.delays()
        self._delay = await delays.find(
            view.team, list(view.turns.values()), view.waits, view.held, queued, view.start_at
        )
        if self._delay is None or self._delay == before:
            return []
        agent_name, reason = self._delay
        return [self._event("waiting", agent_name=agent_name, reason=reason)]

    async def _check_record(self) -> None:
        store = self._feed.store
        self._connected_at = store.bus.reconnected_at
        stored = await store.last(store.names.sessions, store.names.task(self.view.task_id))
        if not stored or stored.seq != self._seq:
            raise self._no_longer_stored()

    async def _check_log(self, since: float) -> None:
        """If the log has lost the task, a coordinator stores its failure, unless no other stream has a trace of it."""
        store, key = self._feed.store, self._record.key
        is_waiting = await store.last(store.names.inboxes, store.names.inbox(key))  # First, as it leaves afterwards.
        if await SessionLog(store, key).has_accepted(self.view.task_id, self._seq):
            self._in_doubt_since = None
        elif not is_waiting and since < time.time() - ABANDONED_AFTER_SECONDS:
            raise self._no_longer_stored()

    def _no_longer_stored(self) -> NotFound:
        return NotFound(
            f"The task {self.view.task_id!r} is no longer stored: it was deleted, or the bus's store has lost its "
            "latest writes. It may have run, so check what it did before you submit it again."
        )

    async def _seems_lost(self) -> bool:
        store = self._feed.store
        if await store.last(store.names.inboxes, store.names.inbox(self._record.key)):
            return False
        is_abandoned = self._record.at < time.time() - ABANDONED_AFTER_SECONDS
        return is_abandoned or not await store.get(store.names.sessions, self._seq)

    def _event(self, type: EventType, **fields: Any) -> Event:
        view = self.view
        return live_event(type, view.team, view.session_id, view.task_id, user_id=view.user_id, **fields)
