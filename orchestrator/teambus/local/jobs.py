"""What a process is to serve, and serving it until told to stop."""

import asyncio
import functools
import gc
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import anyio
from anyio.abc import TaskStatus

from teambus.local.loop import first_error
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.storage.registry import Registry
from teambus_protocol.telemetry.logs import log
from teambus_protocol.telemetry.tracing import spans

if TYPE_CHECKING:
    from teambus.coordinator.team_code import TeamCode
    from teambus_worker.agent.base import LocalAgent
    from teambus_worker.runtime.worker import AgentQueue


class Service(Protocol):
    async def run(self, *, task_status: TaskStatus[None]) -> None: ...

    def stop(self) -> None: ...


class Job(Protocol):
    @property
    def label(self) -> str: ...

    async def service(self, store: Store) -> Service: ...


@dataclass(frozen=True)
class WorkerJob:
    agent: "LocalAgent"
    queues: "tuple[AgentQueue, ...]"

    @property
    def label(self) -> str:
        return f"worker {self.agent.name}"

    async def service(self, store: Store) -> Service:
        from teambus_worker.runtime.worker import Worker

        return Worker(store, self.agent, self.queues)


@dataclass(frozen=True)
class CoordinatorJob:
    team: str
    code: "TeamCode"

    @property
    def label(self) -> str:
        return f"coordinator {self.team}"

    async def service(self, store: Store) -> Service:
        from teambus.coordinator.coordinator import Coordinator

        return Coordinator(store, await Registry(store).team(self.team), self.code)


async def serve(job: Job, settings: Settings, stop: anyio.Event, ready: Callable[[], object]) -> None:
    """Returns once `stop` is set and the work in hand is finished or handed on."""
    log().debug("starting", process=job.label)
    tracer, bus = spans(), await Bus.open(settings, job.label)
    try:
        with first_error():
            async with anyio.create_task_group() as watching:
                watching.start_soon(bus.fail_when_closed)
                service = await job.service(Store(bus))

                async def stop_when_told() -> None:
                    await stop.wait()
                    service.stop()

                async with anyio.create_task_group() as running:
                    await running.start(service.run)
                    watching.start_soon(stop_when_told)
                    ready()
                watching.cancel_scope.cancel()
    finally:
        await bus.close()
        if tracer:
            tracer.flush()


def stop_on_signals() -> anyio.Event:
    """The first SIGTERM or Ctrl-C asks for a drain. A second ends the process at once, which loses nothing either."""
    stop, loop = anyio.Event(), asyncio.get_running_loop()

    def drain() -> None:
        log().info("stopping when the work in hand is done; signal again to stop at once")
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, drain)
    _keep_signals_from_forks()
    return stop


@functools.cache
def _keep_signals_from_forks() -> None:
    """A process that a tool forks inherits our handlers. A pool's SIGTERM would leave it running, and drain us."""
    ours = {signal.SIGINT, signal.SIGTERM}

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ours)

    def in_child() -> None:
        signal.set_wakeup_fd(-1)
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, ours), after_in_parent=unblock, after_in_child=in_child
    )


def settle_memory() -> None:
    """For a process of our own: what is loaded by now lives forever, so the collector need not walk it."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    gc.enable()
