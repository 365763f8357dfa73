"""Running a subscription: a task for each message of a user's stream.

Its consumer gives out one message at a time, to all replicas together, so tasks are stored in the stream's order.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg

from teambus.coordinator.triggers.consumers import ensure_consumer, has_lost_messages
from teambus.coordinator.triggers.releases import bring_in_line, position_for
from teambus.coordinator.triggers.submitting import NewTask, progress_of, submit_for_trigger, trigger_task_id
from teambus.teams.triggers import Subscription
from teambus_protocol.bus.jetstream import Rejected, Store, Stored
from teambus_protocol.bus.queue import Delivery, Queue
from teambus_protocol.bus.streams import NANOSECONDS
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.ids import digest, team_keys, token
from teambus_protocol.schema.limits import check_id, check_message, check_user
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import SubscriptionSpec
from teambus_protocol.schema.values import message_text
from teambus_protocol.storage.content import set_aside
from teambus_protocol.storage.triggers import TASKS_AT_WORK, AnyPosition, Positions, SubscriptionPosition
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.invoke import invoke

FUNCTION_SECONDS = 10
SHORTEST_PAUSE = 0.5
IDLE_SECONDS = 60
"""How often the position of an idle subscription moves on, and how far behind the clock it stays."""


class _Ended(msgspec.Struct):
    """The part that we read of an event."""

    task_id: str


class Subscriber:
    def __init__(self, store: Store, team: TeamSpec, spec: SubscriptionSpec, functions: Subscription) -> None:
        self._store, self._team, self._spec, self._functions = store, team, spec, functions
        self._positions = Positions(store, team.name)
        self._no_longer_at_work: dict[str, None] = {}
        """The ids of the latest tasks that are known to have ended, or to wait."""
        self._news = anyio.Event()
        self._pause, self._next_look = SHORTEST_PAUSE, 0.0

    async def run(self) -> None:
        store, position = self._store, await self._position()
        queue = _UsersQueue(store, self._team.name, self._spec, position)
        async with (
            store.bus.subscribed(store.names.event(team_keys(self._team.name), "task_finished"), self._hear_ending),
            anyio.create_task_group() as chores,
        ):
            chores.start_soon(self._move_on_while_idle)
            await queue.run(self._take)

    async def _take(self, delivery: Delivery) -> None:
        position, message = await self._wait_for_room(), delivery.message
        place = message.seq, int(message.time) / NANOSECONDS
        if not position.has_passed(*place):
            assert delivery.original
            try:
                task = await self._read(dataclasses.replace(delivery.original, reply=""))
            except (InvalidInput, ToolError) as error:
                problem = Damaged(f"{self._spec.name!r} cannot read #{message.seq} of {position.stream}. {error}")
                key = f"{token(self._team.name)}.={token(self._spec.name)}"  # No session's token holds `=`.
                await set_aside(self._store, position.stream, key, message, problem)
                await self._note(place, None, is_set_aside=True)
            else:
                await self._note(place, await self._submit(message, task) if task else None)
        await delivery.ack()

    async def _submit(self, message: Stored, task: NewTask) -> str:
        """The id holds the message's time too, since a stream that is made again uses the same sequences."""
        task_id = trigger_task_id(self._team.name, self._spec.name, f"{message.seq}.{digest(message.time, length=8)}")
        await submit_for_trigger(self._store, self._team, self._spec.name, task_id, task)
        return task_id

    async def _read(self, message: Msg) -> NewTask | None:
        """None skips the message."""
        functions = self._functions
        if (said := await _call(functions.message, message) if functions.message else _body(message)) is None:
            return None
        text = message_text(said) if self._team.is_workflow else check_message(said)
        session_id, user_id = await _call(functions.session_id, message), await _call(functions.user_id, message)
        return NewTask(text, None if session_id is None else check_id("session id", session_id), check_user(user_id))

    async def _note(self, place: tuple[int, float], task_id: str | None, *, is_set_aside: bool = False) -> None:
        def moved_on(position: AnyPosition | None) -> AnyPosition | None:
            if not isinstance(position, SubscriptionPosition) or position.has_passed(*place):
                return None
            others = (each for each in self._at_work(position) if each != task_id)
            return replace(
                position,
                since=max(position.since, place[1]),
                last_message=place,
                last_task=task_id or position.last_task,
                open_tasks=(*others, task_id) if task_id else tuple(others),
                passed_over=position.passed_over + is_set_aside,
            )

        await self._positions.change(self._spec.name, moved_on)

    async def _wait_for_room(self) -> SubscriptionPosition:
        """Events tell at once that a task has ended. They can be missed, so its log is also read now and then."""
        while True:
            self._news = anyio.Event()
            position = await self._position()
            if len(at_work := self._at_work(position)) < TASKS_AT_WORK:
                return position
            if anyio.current_time() >= self._next_look:
                found = [task_id for task_id in at_work if await progress_of(self._store, task_id) != "at_work"]
                for task_id in found:
                    self._count_no_longer(task_id)
                self._pause = SHORTEST_PAUSE if found else min(2 * self._pause, self._store.bus.settings.lease)
                self._next_look = anyio.current_time() + self._pause
            with anyio.CancelScope(deadline=self._next_look):
                await self._news.wait()

    def _at_work(self, position: SubscriptionPosition) -> list[str]:
        return [task_id for task_id in position.open_tasks if task_id not in self._no_longer_at_work]

    async def _hear_ending(self, event: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            task_id = msgspec.json.decode(event.data, type=_Ended).task_id
            if task_id.startswith(trigger_task_id(self._team.name, self._spec.name)):
                self._count_no_longer(task_id)

    def _count_no_longer(self, task_id: str) -> None:
        self._no_longer_at_work[task_id] = None
        if len(self._no_longer_at_work) > 4 * TASKS_AT_WORK:
            del self._no_longer_at_work[next(iter(self._no_longer_at_work))]
        self._news.set()

    async def _move_on_while_idle(self) -> None:
        """So that a release which widens the subject takes no messages from long before it."""
        while True:
            await anyio.sleep(IDLE_SECONDS)
            position, since = await self._position(), time.time() - IDLE_SECONDS
            info = await self._store.api(f"CONSUMER.INFO.{position.stream}.{position.consumer}")
            if info and not (info.num_pending or info.num_ack_pending) and since > position.since:
                await self._positions.move(position, replace(position, since=since))

    async def _position(self) -> SubscriptionPosition:
        position = await position_for(self._store, self._team.name, self._spec)
        assert isinstance(position, SubscriptionPosition)
        return position


class _UsersQueue(Queue):
    """Its consumer begins at the subscription's position, and exists only while the team has that subscription."""

    def __init__(self, store: Store, team: str, spec: SubscriptionSpec, position: SubscriptionPosition) -> None:
        super().__init__(store, position.stream, position.consumer, spec.subject, anyio.CapacityLimiter(1), False)
        self._team, self._spec = team, spec

    async def create_consumer(self) -> None:
        position = await self._position()
        try:
            created = await ensure_consumer(self._store, position)
        except Rejected as error:
            cause = f"{error} Does the stream {position.stream} still hold {position.subject}?"
            log().error("a subscription can take no messages", trigger=position.name, cause=cause)
            await anyio.sleep(self._lease)
        else:
            if created:  # A release may have removed the subscription meanwhile, and found no consumer to delete.
                await bring_in_line(self._store, self._team, just_created=position)

    async def is_out_of_step(self) -> bool:
        return await has_lost_messages(self._store, await self._position())

    async def _position(self) -> SubscriptionPosition:
        position = await position_for(self._store, self._team, self._spec)
        assert isinstance(position, SubscriptionPosition)
        if (position.stream, position.consumer) != (self._stream, self._consumer):
            raise InvalidInput(f"The subject {position.subject} has moved to the stream {position.stream}.")
        return position


def _body(message: Msg) -> str:
    try:
        return message.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError("Its body is not UTF-8 text. Give the Subscription a message= that can read it.") from None


async def _call(fn: Callable[[Msg], Any] | None, message: Msg) -> Any:
    if fn is None:
        return None
    with anyio.move_on_after(FUNCTION_SECONDS):
        return await invoke(functools.partial(fn, message), users_own=True)
    raise ToolError(f"Its function took more than {FUNCTION_SECONDS} s.")
