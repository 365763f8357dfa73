"""One task, from any process."""

import contextlib
import functools
import itertools
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Self

import anyio

from teambus.client.access import check_access
from teambus.client.delays import BEHIND_OTHERS, Delay, describe_wait
from teambus.client.events import EventMaker, check_cursor, live_event
from teambus.client.follow import QUIET_SECONDS, Feed, News, Quiet, follow
from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus.client.retry import refuse_after_clean_up, retry_id, retry_of, submit_retry
from teambus.client.signals import new_signal, send_signal
from teambus.client.typed import reading_as
from teambus.client.view import TaskView, read_view
from teambus_protocol.bus.jetstream import CLIENT_PATIENCE
from teambus_protocol.schema.changes import CancelledEarly, Entry, TaskFinished
from teambus_protocol.schema.commands import Cancel, Submit, TaskRecord
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.errors import InvalidInput, NotFound, TaskCancelled, TaskFailed, WaitTimeout
from teambus_protocol.schema.events import Event, EventType
from teambus_protocol.schema.limits import CLEAN_UP_SECONDS, check_flag
from teambus_protocol.schema.messages import Attachment, ToolMessage
from teambus_protocol.schema.nesting import report_progress
from teambus_protocol.schema.results import Output, Result, TypeOf
from teambus_protocol.schema.steps import messages_of
from teambus_protocol.storage.attachments import read_attachment
from teambus_protocol.storage.inbox import find_claim
from teambus_protocol.storage.journal import Journal
from teambus_protocol.telemetry.logs import log

if TYPE_CHECKING:
    from teambus.client.model_calls import ModelCall

ABANDONED_AFTER_SECONDS = 40
"""Longer than a client goes on trying to enqueue a task whose id it has claimed."""

Report = Callable[[str], None]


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

    async def result(self, timeout: float | None = None, *, output_type: TypeOf[Output] = None) -> Result[Output]:
        """Waits for the answer. Raises `TaskFailed`, `TaskCancelled` or `WaitTimeout`."""
        typed = reading_as(output_type)
        if timeout is not None and (stored := (await self._view()).result):
            return typed(answer_in(stored))  # However short the timeout, a result that is there is not missed.
        return typed(await result_of(self._events(False, timeout, report_progress.get()), self.task_id))

    def events(self, timeout: float | None = None, *, after: str | None = None) -> AsyncGenerator[Event, None]:
        """Yields the task's events, with the text of a reply under way, up to `task_finished`.

        `after` is the `cursor` of the last one that the caller has had.
        """
        return self._events(True, timeout, report_progress.get(), Cursor(after))

    async def view(self) -> TaskView:
        """Returns the task as it stands: its status, its waits, and its result if it has one."""
        return await self._view(whole=True)

    async def watch(
        self, *, with_past: bool = False, after: str | None = None
    ) -> AsyncGenerator[tuple[TaskView, list[Event]], None]:
        """Yields the task as it stands, and again with the events of each change, until it has a result.

        The first has no events, unless `with_past` asks for those so far, or `after` for those since that cursor.
        The view is one object, which is kept up to date, unless a message joins a task: it is then that task's.
        """
        seq, record = await self._record()
        present = (await self._view()).read_up_to
        await check_cursor(store := await self._link.store(), cursor := Cursor(after))
        async with follow(store, record.key, seq, detailed=True) as feed:
            report, past = report_progress.get(), list[Event]()
            follower = TaskFollower(self._link, seq, record, feed, detailed=True, report=report, cursor=cursor)
            while follower.view.read_up_to < present and not follower.view.result:
                past += await follower.advance()
            yield follower.view, past if with_past or after else []
            while not follower.view.result:
                if events := await follower.advance():
                    yield follower.view, events

    async def status(self) -> str:
        """Returns `scheduled`, `queued`, `running`, `awaiting_approval`, `waiting`, `done`, `failed` or `cancelled`."""
        return (await self._view()).status

    async def attachment(self, index: int = 0, *, call_id: str | None = None) -> Attachment:
        """Returns a file of the task's message, or of the result of its tool call `call_id`."""
        store = await self._link.store()
        view = await (self._own_view() if call_id is None else self._view())
        if call_id is None:
            files = view.accepted.attachments if view.accepted else ()
        else:
            results = [*view.results_with_files, *await self._results_in_open_turns(view)]
            files = next((result.attachments for result in results if result.call_id == call_id), ())
        if not 0 <= index < len(files) or (call_id is not None and view.guarded):
            raise NotFound("The task has no such attachment.")
        return await read_attachment(store, files[index])

    async def inspect(self) -> "list[ModelCall]":
        """Returns each model call that the task has made so far, as it was sent and answered."""
        from teambus.client.model_calls import model_calls

        return await model_calls(await self._link.store(), (await (await self._task_joined())._record())[1])

    async def send(self, name: str, value: Any = None, *, key: str | None = None) -> None:
        """Gives a workflow a signal, which is kept until its `ctx.receive(name)`. One with a `key` is taken once.

        If the task has been retried, the signal goes to its latest retry.
        """
        signal = new_signal(self.task_id, name, value, key)
        try:
            await send_signal(self._link, *await self._record(), signal)
        except InvalidInput:
            if (latest := await self.latest()) is self:
                raise
            await latest.send(name, value, key=key)

    async def cancel(self) -> None:
        """Stops the task, unless it has ended, and waits for a workflow's clean-up.

        With the team down this returns at once, and the task is stopped when the team returns.
        """
        seq, record = await self._record()
        if (await self._view()).result is None:
            cancel = Cancel(self.task_id, seq)
            if entry := await self._link.command(record.team, record.session_id, cancel, can_wait=True):
                await self._wait_for_clean_up(entry)

    async def _wait_for_clean_up(self, entry: Entry) -> None:
        has_ended = any(isinstance(change, TaskFinished | CancelledEarly) for change in entry.changes)
        if not has_ended:
            with contextlib.suppress(WaitTimeout, NotFound):
                async for _ in self._events(False, CLEAN_UP_SECONDS + CLIENT_PATIENCE, None):
                    pass

    async def retry(self, *, force: bool = False) -> "TaskHandle":
        """Submits a task that goes on from where this failed or cancelled one stopped, and repeats none of its steps.

        If this one has been retried, the latest retry counts: it is retried if it has failed too, and else given.
        Without `force` it is refused if a workflow ran steps after the failure, since those may have undone others.
        """
        check_flag("force", force)
        if (status := await self.status()) not in ("failed", "cancelled"):
            raise InvalidInput(f"The task {self.task_id!r} is {status.replace('_', ' ')}, so it cannot be retried.")
        latest = await self.latest()
        view = await latest._view()
        if view.status not in ("failed", "cancelled") or not view.accepted:
            return latest
        seq, record = await latest._record()
        again = retry_of(view.accepted, seq, has_started=view.may_have_run)
        if not force:
            await refuse_after_clean_up(self._link, record, again)
        found = await submit_retry(self._link, record, again)
        return TaskHandle(self._link, again.task_id, found)

    async def latest(self) -> "TaskHandle":
        """Returns the last of this task's retries, or this task if it has none."""
        handle = await self._task_joined()
        view = await handle._view()
        while view.status in ("failed", "cancelled") and view.accepted:
            later = TaskHandle(self._link, retry_id(view.accepted))
            try:
                if await later._is_a_retry_in_the_inbox():
                    return later
                view = await later._view()
            except NotFound:
                break
            if not (view.accepted and view.accepted.retry):
                break
            handle = later
        return handle

    async def _is_a_retry_in_the_inbox(self) -> bool:
        _, record = await self._record()
        _, actions = await state_and_commands(await self._link.store(), record.key)
        return any(isinstance(each, Submit) and each.task_id == self.task_id and each.retry for each in actions)

    async def _record(self) -> tuple[int, TaskRecord]:
        if self._found is None:
            seq, record = await self._stored_record()
            if record.user_id != self._link.user_id:  # Its submitter may read it, even if its session has refused it.
                await check_access(self._link, record.key, f"task {self.task_id!r}")
            self._found = seq, record
        return self._found

    async def _stored_record(self) -> tuple[int, TaskRecord]:
        claimed = await find_claim(await self._link.store(), self.task_id)
        if not (claimed and claimed.record):
            raise NotFound(f"There is no task {self.task_id!r}. `teambus tasks` lists the latest.")
        return claimed.seq, claimed.record

    async def _task_joined(self) -> "TaskHandle":
        """Returns the task that this id leads to: the one that its message has joined, or else its own."""
        joined = (await self._own_view()).joined
        return TaskHandle(self._link, joined) if joined else self

    async def _view(self, *, whole: bool = False) -> TaskView:
        """Of the task that this id leads to. Without `whole`, a message that is stored in parts is not read in."""
        view = await self._own_view(whole=whole)
        return await TaskHandle(self._link, view.joined)._own_view(whole=whole) if view.joined else view

    async def _own_view(self, *, whole: bool = False) -> TaskView:
        store, (seq, record) = await self._link.store(), await self._record()
        view = await read_view(store, seq, record, whole=whole)
        if not (view.accepted or await store.get(store.names.sessions, seq)):
            raise NotFound(f"The task {self.task_id!r} was deleted with its session.")
        return view

    async def _results_in_open_turns(self, view: TaskView) -> list[ToolMessage]:
        _, record = await self._record()
        results = []
        for number in view.turns:
            journal = Journal(await self._link.store(), record.key, number)
            await journal.read()
            results += [message for message in messages_of(journal.steps) if isinstance(message, ToolMessage)]
        return results

    async def _events(
        self, detailed: bool, timeout: float | None, report: Report | None, cursor: Cursor | None = None
    ) -> AsyncGenerator[Event, None]:
        seq, record = await self._record()
        if cursor:
            await check_cursor(await self._link.store(), cursor)
        async with follow(await self._link.store(), record.key, seq, detailed=detailed) as feed:
            follower = TaskFollower(
                self._link, seq, record, feed, detailed=detailed, timeout=timeout, report=report, cursor=cursor
            )
            while not follower.view.result:
                for event in await follower.advance():
                    yield event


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
        self._seq, self._record = await TaskHandle(self._link, task_id)._record()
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
            raise NotFound(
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


async def result_of(events: AsyncGenerator[Event, None], task_id: str) -> Result:
    """Returns the answer that these events end with, and logs what the task waits for meanwhile."""
    results = []
    async for event in events:
        if event.result:
            results.append(event.result)
        elif event.reason != BEHIND_OTHERS and next(_times_said(event.reason, time.monotonic() // 10)) < 3:
            log().warning(f"waiting for {event.reason}", session=event.session_id, task=task_id)
    return answer_in(results[0])


@functools.lru_cache(16)
def _times_said(reason: str | None, period: float) -> Iterator[int]:
    """Counts a reason's lines in a period, so that a thousand waiting tasks do not log a thousand."""
    return itertools.count()


async def raising(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """Yields a task's events, and then raises if its result is no answer."""
    async with contextlib.aclosing(events):
        async for event in events:
            yield event
            if event.result:
                answer_in(event.result)


def answer_in(result: Result) -> Result:
    """Returns the result if it is an answer. Raises `TaskFailed` or `TaskCancelled` otherwise."""
    if result.status == "done":
        return result
    raise TaskCancelled(result) if result.status == "cancelled" else TaskFailed(result)
