"""Serving one agent: taking turns from its queues, and answering for the process."""

import contextlib
import functools
import os
import socket
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus
from nats.aio.msg import Msg

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.presence import WorkerInfo
from teambus_protocol.bus.queue import Delivery, Queue
from teambus_protocol.bus.streams import ensure_streams
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Damaged
from teambus_protocol.schema.nesting import in_a_turn
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import in_call_order
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.turns import Failed, Report, Stopped, Turn
from teambus_protocol.storage.content import set_aside, unpack
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.model_facts import ModelFacts
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.upgrade import take_over
from teambus_protocol.telemetry.logs import log, log_about
from teambus_worker.agent.base import LocalAgent, TakeTurn
from teambus_worker.agent.team_parts import TeamParts
from teambus_worker.models.base import Model
from teambus_worker.models.choice import ModelChoice, resolve_model
from teambus_worker.models.sender import WorkersModels, workers_models
from teambus_worker.runtime.old_turns import OldTurns
from teambus_worker.runtime.runner import Runtime, TurnRunner
from teambus_worker.tools.hooks import Hook, name_of


class AgentQueue(NamedTuple):
    """A queue that a worker serves, and the team that it belongs to, if any."""

    name: str
    team: str = ""
    private: bool = False
    """It expires after its last worker has gone."""
    summary_model: ModelChoice = None
    hooks: tuple[Hook, ...] = ()
    """Those of the teams around the agent, outermost first."""


class Worker:
    def __init__(self, store: Store, agent: LocalAgent, queues: Sequence[AgentQueue]) -> None:
        self._store, self._bus, self._names = store, store.bus, (names := store.names)
        self._agent, self._served = agent, queues
        self._runtime = runtime = Runtime(store, agent.concurrency)
        self._queues = [
            Queue(store, names.turns, names.consumer(each.name), names.turns_of(each.name), runtime.slots, each.private)
            for each in queues
        ]
        self._runners: set[TurnRunner] = set()
        self._summary_models: dict[str, Model] = {}
        """By queue."""
        self._team_hooks = {each.name: each.hooks for each in queues}
        self._old_turns = OldTurns(store)
        self._models = WorkersModels(functools.partial(ModelFacts, store))

    def stop(self) -> None:
        """Lets the steps under way finish, and hands each turn on to another replica."""
        self._runtime.stopping = True
        for queue in self._queues:
            queue.stop()
        for runner in self._runners:
            if runner.active:
                runner.active.hand_over_if_held_up()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        store, bus, names = self._store, self._bus, self._names
        await ensure_streams(store)
        await take_over(store, names.turns)
        bus.on_reconnect.add(self._runtime.history.clear)  # The server may have been restored from a backup.
        workers_models.set(self._models)
        async with (
            self._agent.opened() as (info, take_turn),
            self._summary_models_opened(),
            anyio.create_task_group() as chores,
        ):
            chores.start_soon(self._runtime.progress.run)
            chores.start_soon(self._runtime.suspects.run)
            for served in self._served:
                await Registry(store).announce(served.name, info)
            async with (
                bus.subscribed(names.workers(), functools.partial(self._introduce, info)),
                bus.subscribed(names.holder(bus.instance, "*"), self._answer),
                anyio.create_task_group() as serving,
            ):
                for queue in self._queues:
                    await serving.start(queue.run, functools.partial(self._take, take_turn))
                task_status.started()
            chores.cancel()

    @contextlib.asynccontextmanager
    async def _summary_models_opened(self) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as opened:
            for served in self._served:
                if served.summary_model is not None:
                    await (model := resolve_model(served.summary_model)).open()
                    opened.push_async_callback(model.close)
                    self._summary_models[served.name] = model
            yield

    async def _take(self, take_turn: TakeTurn, delivery: Delivery) -> None:
        key, number = self._names.turn_in(delivery.message.subject)
        try:
            turn: Turn = await unpack(self._store, delivery.message.data, Turn)
        except Damaged as error:
            await set_aside(self._store, self._names.turns, key, delivery.message, error)
            failure = Failure("agent", f"The worker of {self._agent.name} cannot read its turn. {error}")
            return await self._give_up(delivery, key, number, Failed(failure, was_given_up=True))
        log_about(session=turn.session_id, task=turn.task_id, agent=turn.agent_name)
        in_a_turn.set(True)
        log().debug("turn received", turn=number)
        queue = self._names.queue_in(delivery.message.subject)
        if missing := await self._hooks_missing(turn, queue):
            log().warning("leaving a turn for a worker that has its team's hooks. Restart this one", hooks=missing)
            return await delivery.give_back(delay=self._bus.settings.lease / 5)
        state = await self._old_turns.state_of(key, turn) if delivery.predates_connection else "open"
        if state == "ended":
            return await self._give_up(delivery, key, number, Stopped())
        try:
            if state == "not_in_log":
                raise Damaged("The entry that opened the turn is missing.")
            history = [*turn.opening, *await self._runtime.history.read(key, turn.history), *turn.messages]
        except Damaged:
            await (journal := Journal(self._store, key, number)).read()
            if not journal.closed:  # A stream's old leader has answered, or a coordinator has yet to see a loss.
                log().warning("the log lacks this turn's history, so it will be tried again")
                return await delivery.give_back(delay=self._bus.settings.lease)
            return await self._give_up(delivery, key, number, Stopped())
        parts = TeamParts(self._summary_models.get(queue), (*self._team_hooks.get(queue, ()), *self._agent.hooks))
        runner = TurnRunner(self._runtime, delivery, key, turn, history, parts)
        self._runners.add(runner)
        try:
            await runner.run(take_turn, self._agent.abandon)
        finally:
            self._runners.remove(runner)

    async def _hooks_missing(self, turn: Turn, queue: str) -> list[str]:
        """Returns the names of the hooks that the turn's team has, and that this worker's older code lacks."""
        missing = set(turn.hooks) - set(map(name_of, self._team_hooks.get(queue, ())))
        if missing:  # A deploy may have removed them since the turn was sent.
            missing &= (await Registry(self._store).team(turn.team)).all_hooks()
        return sorted(missing)

    async def _give_up(self, delivery: Delivery, key: str, number: int, outcome: Failed | Stopped) -> None:
        """Ends a turn that cannot be run, and reports what other workers had done of it."""
        delivery.free_slot()
        await (journal := Journal(self._store, key, number)).close()
        report = Report(
            key=key,
            number=number,
            outcome=outcome,
            steps=in_call_order(journal.steps, ()),
            cut_off=journal.unended_calls(),
            has_lost_steps=journal.has_lost_steps,
            journal_end=journal.end(),
        )
        if await self._runtime.report(report):
            await delivery.ack()
        else:
            await delivery.give_back(delay=self._bus.settings.lease)

    async def _answer(self, ask: Msg) -> None:
        runners = [runner for runner in self._runners if runner.name.encode() == ask.data]
        if ask.subject.endswith(".drop"):
            for runner in runners:
                runner.cancel()
        elif ask.subject.endswith(".text"):
            for runner in runners:
                if runner.active:
                    runner.active.progress.repeat()
        elif ask.reply:
            await self._bus.publish(ask.reply, b"yes" if any(runner.claimed for runner in runners) else b"no")

    async def _introduce(self, info: AgentInfo, ask: Msg) -> None:
        active = [(runner.key, runner.active) for runner in self._runners if runner.active]
        me = WorkerInfo(
            name=info.name,
            service_id=info.service_id,
            pid=os.getpid(),
            host=socket.gethostname(),
            tools=info.tools,
            load=len(self._runners),
            concurrency=self._agent.concurrency,
            teams=sorted({served.team for served in self._served if served.team}),
            queues=[served.name for served in self._served],
            format=codec.VERSION,
            slots_in_use=self._runtime.slots.borrowed_tokens,
            model_calls=sum(turn.is_asking for _, turn in active),
            in_long_calls=[key for key, turn in active if turn.turn.team.encode() == ask.data and turn.is_in_long_call],
            models=self._models.states(),
        )
        if ask.reply:
            await self._bus.publish(ask.reply, codec.encode(me))
