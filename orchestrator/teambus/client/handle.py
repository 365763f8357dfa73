"""One task, from any process."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import TYPE_CHECKING, Any, Self

import anyio

from teambus.client.delays import BEHIND_OTHERS, Delay
from teambus.client.feed import QUIET_SECONDS, Feed, News, Quiet
from teambus.client.link import Link
from teambus.client.live import Follower, live_event
from teambus.client.retry import retry_id, retry_of, submit_retry
from teambus.client.tracker import TaskTracker
from teambus_protocol.schema import codec
from teambus_protocol.schema.commands import Cancel, TaskRecord
from teambus_protocol.schema.errors import InvalidInput, NotFound, TaskCancelled, TaskFailed, WaitTimeout
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.results import Result
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log

if TYPE_CHECKING:
    from teambus.client.model_calls import ModelCall

ABANDONED_AFTER_SECONDS = 40
"""Longer than a client goes on trying to enqueue a task whose id it has claimed."""


class TaskHandle:
    """Made by `Client.submit` and `Client.task`. Awaiting it checks that the task exists."""

    def __init__(self, link: Link, task_id: str, found: tuple[int, TaskRecord] | None = None) -> None:
        self._link, self._found = link, found
        self.task_id = task_id

    def __repr__(self) -> str:
        return f"TaskHandle({self.task_id!r})"

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._record().__await__()
        return self

    @property
    def session_id(self) -> str | None:
        """None until a handle from `Client.task` has been used."""
        return self._found[1].session_id if self._found else None

    async def result(self, timeout: float | None = None) -> Result:
        """Waits for the answer. Raises `TaskFailed`, `TaskCancelled` or `WaitTimeout`."""
        if timeout is not None and (stored := (await self._tracked()).result):
            return answer_in(stored)  # However short the timeout, a result that is there is not missed.
        return await result_of(self._follow(None, detailed=False, timeout=timeout), self.task_id)

    def events(self, timeout: float | None = None) -> AsyncGenerator[Event, None]:
        """The task's events from its start, and its text from now on. The last event is `task_finished`."""
        return self._follow(None, detailed=True, timeout=timeout)

    async def status(self) -> str:
        """`queued`, `running`, `awaiting_approval`, `waiting`, `done`, `failed` or `cancelled`."""
        return (await self._tracked()).status

    async def inspect(self) -> "list[ModelCall]":
        """Each model call that the task has made so far, as it was sent and answered."""
        from teambus.client.model_calls import model_calls

        return await model_calls(await self._link.store(), (await self._record())[1])

    async def cancel(self) -> None:
        """Stops the task, unless it has ended. With the team down, it is stopped when the team returns."""
        seq, record = await self._record()
        if (await self._tracked()).result is None:
            await self._link.command(record.team, record.session_id, Cancel(self.task_id, seq), can_wait=True)

    async def retry(self) -> "TaskHandle":
        """A new task that goes on from where this failed or cancelled one stopped, and repeats none of its steps.

        If this one has been retried, the latest retry counts: it is retried if it has failed too, and else given.
        """
        if (status := await self.status()) not in ("failed", "cancelled"):
            raise InvalidInput(f"The task {self.task_id!r} is {status.replace('_', ' ')}, so it cannot be retried.")
        latest, tracker = await self._latest()
        if tracker.status not in ("failed", "cancelled") or not tracker.accepted:
            return latest
        seq, record = await latest._record()
        again = retry_of(tracker.accepted, seq, has_started=tracker.started)
        found = await submit_retry(self._link, record, again)
        return TaskHandle(self._link, again.task_id, found)

    async def _latest(self) -> tuple["TaskHandle", TaskTracker]:
        """The last of this task's retries, or itself."""
        handle, tracker = self, await self._tracked()
        while tracker.status in ("failed", "cancelled") and tracker.accepted:
            later = TaskHandle(self._link, retry_id(tracker.accepted))
            try:
                found = await later._tracked()
            except NotFound:
                break
            if not (found.accepted and found.accepted.retry):
                break
            handle, tracker = later, found
        return handle, tracker

    async def _record(self) -> tuple[int, TaskRecord]:
        if self._found is None:
            store = await self._link.store()
            if (stored := await store.last(store.names.sessions, store.names.task(self.task_id))) is None:
                raise NotFound(f"There is no task {self.task_id!r}. `teambus tasks` lists the latest.")
            self._found = stored.seq, codec.decode(stored.data, TaskRecord)
        return self._found

    async def _tracked(self) -> TaskTracker:
        seq, record = await self._record()
        tracker = TaskTracker(record)
        session = SessionLog(await self._link.store(), record.key)
        async for _, entry in session.read(seq):
            tracker.note(entry)
            if tracker.result:
                break
        return tracker

    async def _follow(self, feed: Feed | None, *, detailed: bool, timeout: float | None) -> AsyncGenerator[Event, None]:
        """Without `detailed`, yields only `waiting` and `task_finished`."""
        seq, record = await self._record()
        give_up = math.inf if timeout is None else anyio.current_time() + timeout
        where = record.team, record.session_id, self.task_id
        tracker, follower, said, doubts = TaskTracker(record), Follower(await self._link.store(patient=True)), None, 0
        async with contextlib.AsyncExitStack() as stack:
            if feed is None:
                feed = Feed(await self._link.store(), record.key, seq, detailed=detailed)
                await stack.enter_async_context(feed.listening())
            while tracker.result is None:
                match news := await (feed.next() if timeout is None else self._next_before(give_up, feed)):
                    case Quiet():
                        doubts = doubts + 1 if not tracker.accepted and await self._seems_lost(seq, record) else 0
                        if doubts == 2:  # The log was read again in between, so it was not merely on its way there.
                            raise NotFound(
                                f"The task {self.task_id!r} was never accepted, or was deleted. Submit it again."
                            )
                        if (waiting := await self._waiting_for(tracker, record)) != said and (said := waiting):
                            yield live_event("waiting", *where, agent_name=waiting[0], reason=waiting[1])
                        # Thousands of tasks can stand still for long, and their waiters must not be a load.
                        is_parked = tracker.held or (tracker.waits and not tracker.turns)
                        feed.quiet_seconds = min(feed.quiet_seconds * 2, 30) if is_parked else QUIET_SECONDS
                    case (_, entry):
                        tracker.note(entry)
                        feed.quiet_seconds = QUIET_SECONDS
                for event in await follower.events(news) if detailed else ():
                    if event.task_id == self.task_id:
                        yield event
                        if event.result:
                            return
        yield live_event("task_finished", *where, result=tracker.result)

    async def _next_before(self, give_up: float, feed: Feed) -> News:
        with anyio.CancelScope(deadline=give_up):
            return await feed.next()
        raise WaitTimeout(self.task_id)

    async def _seems_lost(self, seq: int, record: TaskRecord) -> bool:
        store = await self._link.store(patient=True)
        if await store.last(store.names.inboxes, store.names.inbox(record.key)):
            return False
        return record.at < time.time() - ABANDONED_AFTER_SECONDS or not await store.get(store.names.sessions, seq)

    async def _waiting_for(self, tracker: TaskTracker, record: TaskRecord) -> Delay | None:
        turns, waits = list(tracker.turns.values()), list(tracker.waits.values())
        queued = bool(tracker.accepted) and not tracker.started
        return await (await self._link.delays()).find(record.team, turns, waits, tracker.held, queued)


async def result_of(events: AsyncGenerator[Event, None], task_id: str) -> Result:
    results = []
    async for event in events:
        if event.result:
            results.append(event.result)
        elif event.reason != BEHIND_OTHERS and next(_times_said(event.reason, time.monotonic() // 10)) < 3:
            log().warning(f"waiting for {event.reason}", session=event.session_id, task=task_id)
    return answer_in(results[0])


@functools.lru_cache(16)
def _times_said(reason: str | None, period: float) -> Iterator[int]:
    """So that a thousand tasks which wait for one thing do not log a thousand lines."""
    return itertools.count()


def answer_in(result: Result) -> Result:
    if result.status == "done":
        return result
    raise TaskCancelled(result) if result.status == "cancelled" else TaskFailed(result)
