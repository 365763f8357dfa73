"""Serving one agent: taking turns from its queues, and answering for the process."""

import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

import anyio
from anyio.abc import TaskStatus

from teambus_protocol import codec
from teambus_protocol.logs import log, log_about
from teambus_protocol.presence import WorkerInfo
from teambus_protocol.queue import Delivery, Queue, Slots
from teambus_protocol.reader import Msg
from teambus_protocol.registry import Registry
from teambus_protocol.results import Failure
from teambus_protocol.store import Store
from teambus_protocol.streams import ensure_streams
from teambus_protocol.teams import AgentInfo
from teambus_protocol.turns import Failed, Report, Turn
from teambus_worker.agent import LocalAgent
from teambus_worker.gate import Gate
from teambus_worker.holding import Hold, Workplace, deliver
from teambus_worker.progress import Announcer


class Post(NamedTuple):
    """A queue that a worker serves, and the team that it is private to, if any."""

    queue: str
    team: str = ""
    expires: bool = False


class Worker:
    _place: Workplace

    def __init__(self, store: Store, agent: LocalAgent, posts: Sequence[Post]) -> None:
        self._store, self._bus, self._names = store, store.bus, store.names
        self._agent, self._posts = agent, posts
        slots = Slots(agent.concurrency)
        self._queues = [
            Queue(
                store,
                store.names.turns,
                post.queue,
                store.names.turn(post.queue, "*.*", "*"),
                slots,
                private=post.expires,
            )
            for post in posts
        ]
        self._holds: dict[Hold, str] = {}
        self._stopping = False

    def stop(self) -> None:
        """Lets the steps under way finish, and hands each turn on to another replica."""
        self._stopping = True
        for queue in self._queues:
            queue.stop()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        await ensure_streams(self._store)
        async with self._agent.opened() as (info, take_turn):
            self._place = Workplace(
                self._store, take_turn, Gate(self._agent.concurrency), Announcer(self._bus), lambda: self._stopping
            )
            for post in self._posts:
                await Registry(self._store).announce(post.queue, info)
            with (
                self._bus.subscribed(self._names.workers(), lambda ask: self._introduce(ask, info)),
                self._bus.subscribed(self._names.holder(self._bus.instance, "*"), self._answer),
            ):
                async with anyio.create_task_group() as serving:
                    for queue in self._queues:
                        await serving.start(queue.run, self._take)
                    task_status.started()

    async def _take(self, delivery: Delivery) -> None:
        key, number = self._names.turn_in(delivery.message.subject)
        try:
            turn: Turn = await codec.unpack(self._store, delivery.message.data, Turn)
        except codec.Undecodable as error:
            await codec.set_aside(self._store, self._names.turns, delivery.message, error)
            delivery.vacate()
            # If a task does wait for this turn, it should fail now.
            failed = Failed(Failure("agent", f"The worker of {self._agent.name} cannot read its turn. {error}"))
            await deliver(self._store, Report(key=key, number=number, outcome=failed), "", lambda: True)
            delivery.ack()
            return
        log_about(session=turn.session_id, task=turn.task_id, agent=turn.agent_name)
        log().debug("turn received", turn=number)
        hold = Hold(self._place, delivery, key, turn)
        self._holds[hold] = f"{key}.{number}"
        try:
            await hold.see_through()
        finally:
            del self._holds[hold]

    def _answer(self, ask: Msg) -> None:
        turn = ask.data.decode(errors="replace")
        holds = [hold for hold, name in self._holds.items() if name == turn]
        if ask.subject.endswith(".drop"):
            for hold in holds:
                hold.drop()
        elif ask.reply:
            self._bus.publish(ask.reply, b"yes" if any(hold.claimed for hold in holds) else b"no")

    def _introduce(self, ask: Msg, info: AgentInfo) -> None:
        me = WorkerInfo(
            name=info.name,
            service_id=info.service_id,
            pid=os.getpid(),
            host=socket.gethostname(),
            tools=info.tools,
            load=len(self._holds),
            concurrency=self._agent.concurrency,
            teams=sorted({post.team for post in self._posts if post.team}),
            queues=[post.queue for post in self._posts],
        )
        if ask.reply:
            self._bus.publish(ask.reply, codec.encode(me))
