"""Serving one team: taking commands, reports, wake-ups and tickets, and ending turns that are overdue."""

import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator

import anyio
from anyio.abc import TaskStatus
from nats.aio.msg import Msg

from teambus.coordinator.admission.news import News
from teambus.coordinator.admission.pressure import excuse_idle_tasks, forget_ended_tasks, watch_store
from teambus.coordinator.admission.tickets import Admission
from teambus.coordinator.cache import SessionCache
from teambus.coordinator.reconcile import Surveyor
from teambus.coordinator.submit_for_call import submit_for_call
from teambus.coordinator.tally import Tally
from teambus.coordinator.team_code import TeamCode
from teambus.coordinator.triggers.serving import RunningTriggers
from teambus.coordinator.upkeep import keep_up
from teambus.coordinator.writer import SessionWriter
from teambus.core.decision import Room
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.queue import Delivery, Queue
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged, TooNew
from teambus_protocol.schema.commands import WakeUp
from teambus_protocol.schema.errors import InvalidInput, StoreFull, TeamUnavailable
from teambus_protocol.schema.events import StoredEvent
from teambus_protocol.schema.ids import session_key, team_keys, token
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.turns import Report, Stopped, TaskReply, TaskRequest, Turn
from teambus_protocol.storage.content import unpack
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.registry import Registry
from teambus_protocol.telemetry.logs import log

SESSIONS_AT_ONCE = 256
SECONDS_FOR_LAST_COUNT = 2
LONGEST_SLEEP = 3600


class Coordinator:
    def __init__(self, store: Store, team: TeamSpec, code: TeamCode) -> None:
        self._store, self._bus, self._names = store, store.bus, (names := store.names)
        self._code = code
        self._team, self._team_is_stale, self._reloading = code.enforced_on(team), True, anyio.Lock()
        self._look_at_turns, self._team_may_differ = anyio.Event(), anyio.Event()
        self._keys = keys = team_keys(team.name)
        self._history = HistoryReader(store)
        self._admission = Admission(store, team.name, team.limits.deadline)
        self._tally = Tally(store)
        self._surveyor = Surveyor(store, team.name)
        self._sessions = SessionCache(
            functools.partial(SessionWriter, store, code, self._history, self._admission, self._surveyor, self._tally)
        )
        slots = anyio.CapacityLimiter(SESSIONS_AT_ONCE)
        queue = functools.partial(Queue, store, names.inboxes, slots=slots, private=team.private)
        self._inbox = queue(names.consumer(token(team.name)), names.inbox(keys))
        self._wake_ups = queue(names.wake_up_consumer(team.name), names.wake_up(keys))

    def stop(self) -> None:
        self._inbox.stop()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        bus, names = self._bus, self._names
        log().info("coordinating", team=self._team.name)
        bus.on_reconnect |= {self._team_changed, self._history.clear}
        async with anyio.create_task_group() as chores:

            async def reported(message: Msg) -> None:
                reports.start_soon(self._take_report, message)

            async def asked_to_submit(message: Msg) -> None:
                reports.start_soon(self._take_task_request, message)

            async def introduce(ask: Msg) -> None:
                await self._reply(ask, b"%d" % codec.VERSION)

            async def changed(_: Msg) -> None:
                self._team_changed()

            async with (
                anyio.create_task_group() as reports,
                bus.subscribed(names.registry_changed(), changed),
                bus.subscribed(names.reports(self._keys), reported, group="coordinators"),
                bus.subscribed(names.reports(self._keys, bus.instance), reported),
                bus.subscribed(names.task_requests(self._team.name), asked_to_submit, group="coordinators"),
                bus.subscribed(names.journal_news(bus.instance), self._take_news),
                bus.subscribed(names.coordinators(self._team.name), introduce),
            ):
                chores.start_soon(watch_store, self._store, self._admission.lanes)
                await chores.start(self._admission.run, self._let_in)
                await chores.start(self._wake_ups.run, self._take_wake_up)
                for chore in (excuse_idle_tasks, forget_ended_tasks):
                    chores.start_soon(chore, self._store, self._admission.lanes, self._team.name)
                if not self._team.private:
                    chores.start_soon(self._count_usage)
                chores.start_soon(self._watch_deadlines)
                chores.start_soon(self._reconcile_after_each_connection)
                chores.start_soon(self._doubt_team)
                chores.start_soon(self._run_triggers)
                chores.start_soon(keep_up, self._store, self._team)
                await self._inbox.run(self._take_commands, task_status=task_status)
            if not self._team.private:
                with anyio.move_on_after(SECONDS_FOR_LAST_COUNT):
                    await self._tally.try_to_catch_up()
            chores.cancel()

    @contextlib.asynccontextmanager
    async def _session(self, key: str) -> AsyncIterator[tuple[SessionWriter, TeamSpec]]:
        """Whatever the block stores is then acted on."""
        async with self._sessions.borrow(key) as session:
            yield session, (team := await self._current_team())
            await session.send(team)

    async def _take_commands(self, delivery: Delivery) -> None:
        """A delivery only says that the inbox holds something, since redeliveries and replicas scramble order."""
        async with self._session(self._names.key_in(delivery.message.subject)) as (session, team):
            delivery.free_slot()  # A slow validator must not keep other sessions from their commands.
            # Later commands are taken before any turn is sent, so that a task which is already cancelled never starts.
            reached = await session.take_commands(team)
        if reached >= delivery.message.seq:
            await delivery.ack()

    async def _take_wake_up(self, delivery: Delivery) -> None:
        """One that is early goes back to the server, which keeps its time through a restart."""
        if (early := codec.decode(delivery.message.data, WakeUp).at - time.time()) > 0:
            await delivery.give_back(delay=min(early, LONGEST_SLEEP))
            return
        async with self._session(self._names.key_in(delivery.message.subject)) as (session, team):
            await session.take_commands(team)  # A decision that came in time may still be in the inbox.
            await session.take(team, None)
        await delivery.ack()

    async def _let_in(self, key: str) -> int:
        """If the session's task was cancelled, or has gone on, this changes nothing."""
        async with self._session(key) as (session, team):
            await session.take(team, None, room=Room())
            await self._admission.tell_peers(News.of_state(key, session.replay.state))
            return session.replay.seq

    async def _count_usage(self) -> None:
        """Keeps the totals of usage up to date, and brings them there at once for a client that asks."""

        async def count_and_reply(ask: Msg) -> None:
            await self._tally.try_to_catch_up()
            await self._reply(ask, b"ok")

        async with self._bus.subscribed(self._names.count_usage(), count_and_reply, group="coordinators"):
            await self._tally.run()

    async def _take_report(self, message: Msg) -> None:
        """Its worker sends it again until we reply, so one that we cannot read may yet find a replica that can."""
        try:
            report: Report = await unpack(self._store, message.data, Report)
            async with self._session(report.key) as (session, team):
                if isinstance(report.outcome, Stopped):  # What stopped it may be a cancel that is still in the inbox.
                    await session.take_commands(team)
                await session.take(team, report)
            # A deposed stream leader can serve a log that ends before the turn.
            if session.replay.seq >= report.seq or session.replay.state.turns_opened >= report.number:
                await self._reply(message, b"ok")
        except Exception:
            log().exception("a report could not be handled, and will come again", subject=message.subject)

    async def _take_task_request(self, message: Msg) -> None:
        try:
            request: TaskRequest = await unpack(self._store, message.data, TaskRequest)
            async with self._session(request.key) as (session, team):
                await session.take_commands(team)  # A cancel may be waiting there.
                await session.replay.catch_up()
                if session.replay.seq < request.seq:  # A deposed stream leader can serve an old log.
                    return
                try:
                    await submit_for_call(self._store, session, team, request)
                    reply = TaskReply()
                except (InvalidInput, TeamUnavailable, StoreFull) as error:
                    reply = TaskReply(type(error).__name__, str(error))
            await self._reply(message, codec.encode(reply))
        except Exception:
            log().exception("a call's task could not be submitted, and will come again", subject=message.subject)

    async def _run_triggers(self) -> None:
        async with anyio.create_task_group() as group:
            triggers = RunningTriggers(self._store, self._code, group)
            while True:
                self._team_may_differ = anyio.Event()
                triggers.follow(await self._current_team())
                await self._team_may_differ.wait()

    async def _take_news(self, message: Msg) -> None:
        with contextlib.suppress(codec.Undecodable):
            news = codec.decode(message.data, StoredEvent)
            if session := self._sessions.peek(session_key(news.event.team, news.event.session_id)):
                await session.publish_early(news)

    async def _reply(self, message: Msg, data: bytes) -> None:
        if message.reply:
            await self._bus.publish(message.reply, data)

    async def _reconcile_after_each_connection(self) -> None:
        while True:
            self._bus.on_reconnect.add((reconnected := anyio.Event()).set)
            await self._surveyor.current()  # It also makes lost streams again, which a worker may be waiting for.
            async for keys in self._surveyor.sessions_to_check():
                await anyio.gather(*map(self._reconcile, keys))
            await reconnected.wait()
            self._bus.on_reconnect.discard(reconnected.set)

    async def _reconcile(self, key: str) -> None:
        try:
            async with self._sessions.borrow(key) as session:
                await session.reconcile(team := await self._current_team(), even_if_new=True)
                await session.send(team)
        except Exception:
            log().exception("a session could not be checked against the other streams", key=key)

    async def _watch_deadlines(self) -> None:
        """A running task always has a turn in some queue, so the queues are the durable list of deadlines.

        Workers enforce the deadlines of the turns that they hold. This catches the turns that nobody takes, and those
        for an agent that has left the team.
        """
        turns, subjects = self._names.turns, self._names.turns_of(key=self._keys)
        while True:
            next_look = time.time() + min(max(_shortest_wait(self._team) / 10, 0.25), 60)
            self._look_at_turns = anyio.Event()
            present = _queues_of(await self._current_team())
            info = await self._store.info(turns)
            async for stored in self._store.scan(turns, subjects, until=info.state["last_seq"]):
                try:
                    next_look = min(next_look, await self._expire(stored, present))
                except Exception:
                    log().exception("an overdue turn could not be ended", subject=stored.subject)
            await anyio.sleep(0.25)
            with anyio.move_on_after(next_look - time.time()):
                await self._look_at_turns.wait()

    async def _expire(self, stored: Stored, present: set[str]) -> float:
        """Ends the turn if it is overdue or stranded. Otherwise says when to look at it again.

        `present` are the queues of the team's members.
        """
        try:
            deadline: float = (await unpack(self._store, stored.data, Turn)).deadline
        except TooNew:
            return math.inf
        except Damaged:
            deadline = 0
        if deadline > time.time() and self._names.queue_in(stored.subject) in present:
            return deadline
        key, number = self._names.turn_in(stored.subject)
        async with self._session(key) as (session, team):
            await session.take(team, None)
        state = session.replay.state
        if number <= state.turns_opened and all(turn.number != number for turn in state.turns().values()):
            await self._store.delete(self._names.turns, stored.seq)
        elif deadline > time.time():  # Its agent has left the team, and its worker may go at any moment.
            return min(deadline, time.time() + self._bus.settings.lease)
        return math.inf

    def _team_changed(self) -> None:
        self._team_is_stale = True
        self._team_may_differ.set()

    async def _doubt_team(self) -> None:
        """The notice of a change can be lost with the process that made it."""
        while True:
            await anyio.sleep(self._bus.settings.lease * 2)
            self._team_changed()
            await self._current_team()

    async def _current_team(self) -> TeamSpec:
        if self._team_is_stale or self._reloading.locked():
            async with self._reloading:
                if self._team_is_stale:
                    self._team_is_stale = False
                    try:
                        team = self._code.enforced_on(await Registry(self._store).team(self._team.name))
                    except (TeamUnavailable, codec.Undecodable) as error:
                        log().warning("keeping the team as it was", error=str(error))
                    else:
                        if _queues_of(self._team) - _queues_of(team):
                            self._look_at_turns.set()
                        self._team = team
        return self._team


def _queues_of(team: TeamSpec) -> set[str]:
    return {agent.queue for agent in team.agents()}


def _shortest_wait(team: TeamSpec) -> float:
    nested = (_shortest_wait(member.team) for member in team.members if member.team)
    return min([team.limits.deadline, team.member_timeout or team.limits.deadline, *nested])
