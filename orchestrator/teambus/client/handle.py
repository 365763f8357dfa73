"""One task, from any process."""

import contextlib
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any, Self

from teambus.client.access import find_task
from teambus.client.answers import answer_in, result_of
from teambus.client.events import check_cursor
from teambus.client.follow import follow
from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus.client.retry import refuse_after_clean_up, retry_id, retry_of, submit_retry
from teambus.client.signals import new_signal, send_signal
from teambus.client.task_follower import Report, TaskFollower
from teambus.client.typed import reading_as
from teambus.client.view import TaskView, read_view
from teambus_protocol.bus.jetstream import CLIENT_PATIENCE
from teambus_protocol.schema.changes import CancelledEarly, Entry, TaskFinished
from teambus_protocol.schema.commands import Cancel, Submit, TaskRecord
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.errors import InvalidInput, NotFound, WaitTimeout
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import CLEAN_UP_SECONDS, check_flag
from teambus_protocol.schema.messages import Attachment, ToolMessage
from teambus_protocol.schema.nesting import report_progress
from teambus_protocol.schema.results import Output, Result, TypeOf
from teambus_protocol.schema.steps import messages_of
from teambus_protocol.storage.attachments import read_attachment
from teambus_protocol.storage.journal import Journal

if TYPE_CHECKING:
    from teambus.client.model_calls import ModelCall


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
            self._found = await find_task(self._link, self.task_id)
        return self._found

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
