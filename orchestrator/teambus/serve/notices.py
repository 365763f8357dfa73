"""Calling `on_task_finished` in the process that started the team, until it has returned for each task."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from teambus.coordinator.notices import result_for
from teambus.coordinator.triggers.submitting import progress_of
from teambus.local.loop import spawn
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.queue import Delivery, Queue
from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import Notice
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.storage.triggers import NoticeFailure, NoticeFailures
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.invoke import UsersError, invoke

CALLS_AT_ONCE = 256
CALL_SECONDS = 300
LONGEST_BACKOFF_SECONDS = 300
SECONDS_TO_FINISH = 10
"""For the notices that wait when the team stops. A script's last task has only just ended."""
PAUSES_FOR_THE_ENTRY = (0.005, 0.02, 0.1, 0.5)
TRIES_FOR_THE_ENTRY = 3


class Notifier:
    def __init__(self, store: Store, team: TeamSpec, fn: Callable[[Result], Any], typed: Callable[[Result], Result]):
        self._store, self._team, self._fn, self._typed = store, team, fn, typed
        self._failures = NoticeFailures(store, team.name)
        self._consumer = store.names.notice_consumer(team.name)
        subjects, slots = store.names.notice(team_keys(team.name)), anyio.CapacityLimiter(CALLS_AT_ONCE)
        self._queue = Queue(store, store.names.inboxes, self._consumer, subjects, slots, team.private)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._queue.create_consumer()
        taking = spawn(self._queue.run(self._take))
        try:
            yield
            with anyio.move_on_after(SECONDS_TO_FINISH):
                await self._finish(taking)
        finally:
            taking.cancel()

    async def _finish(self, taking: anyio.TaskHandle[None]) -> None:
        ask = f"CONSUMER.INFO.{self._store.names.inboxes}.{self._consumer}"
        while self._store.bus.connected and (info := await self._store.api(ask)) and info.num_pending:
            await anyio.sleep(0.01)
        self._queue.stop()
        await taking.wait()
        if self._team.private and (count := await self._failures.count()):
            log().error(f"on_task_finished has not returned for {count} of this team's tasks. Name it to keep them")

    async def _take(self, delivery: Delivery) -> None:
        store, notice = self._store, codec.decode(delivery.message.data, Notice)
        session = SessionLog(store, store.names.key_in(delivery.message.subject))
        if not await self._has_gone_on(session, notice):
            # Its writer has died, and another will end the task. Or the store has lost the task, and none will.
            is_lost = delivery.attempt > TRIES_FOR_THE_ENTRY and await progress_of(store, notice.task_id) == "over"
            if not is_lost:
                return await delivery.give_back(delay=store.bus.settings.lease)
        if (result := await result_for(session, notice)) and (cause := await tell_of(self._fn, self._typed(result))):
            # Not the number of deliveries, which also counts crashes and the wait for the entry.
            attempts = await self._failures.attempts_for(notice.record) + 1
            seconds = min(2 ** min(attempts - 1, 20), LONGEST_BACKOFF_SECONDS)
            log().warning(f"on_task_finished {cause}, and will be called again in {seconds} s", task=result.task_id)
            await self._failures.put(NoticeFailure(notice.record, attempts, cause))
            return await delivery.give_back(delay=seconds)
        if delivery.attempt > 1 or delivery.predates_connection:
            await self._failures.remove(notice.record)
        return await delivery.ack()

    async def _has_gone_on(self, session: SessionLog, notice: Notice) -> bool:
        """A notice is stored a moment before its entry."""
        names = self._store.names
        for pause in (0, *PAUSES_FOR_THE_ENTRY):
            await anyio.sleep(pause)
            if await self._store.next(names.sessions, names.log(session.key), notice.after):
                return True
        return False


async def tell_of(fn: Callable[[Result], Any], result: Result) -> str | None:
    """Returns how the function failed, if it did."""
    with anyio.move_on_after(CALL_SECONDS):
        try:
            await invoke(functools.partial(fn, result), users_own=True)
        except ToolError as error:
            return f"raised {error.type_name if isinstance(error, UsersError) else type(error).__name__}"
        return None
    return f"took more than {CALL_SECONDS} s"
