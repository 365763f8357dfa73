"""What a process is to serve, and serving it until told to stop."""

import contextlib
import gc
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from teambus.coordinator.coordinator import Coordinator
from teambus.coordinator.define import check_prices
from teambus.coordinator.team_code import TeamCode
from teambus.local.health import NO_BUS, Health
from teambus.local.loop import first_error
from teambus.local.signals import stop_on_signals
from teambus.local.watchdog import Watchdog
from teambus_protocol.bus.clock import clock_problem
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable, InvalidInput
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.registry import Registry
from teambus_protocol.telemetry.logs import log
from teambus_protocol.telemetry.tracing import spans
from teambus_worker.agent.base import LocalAgent
from teambus_worker.models.base import Model
from teambus_worker.models.choice import ModelChoice, resolve_model
from teambus_worker.models.semantic import SemanticRouter
from teambus_worker.runtime.worker import AgentQueue, Worker

CLOCK_CHECKED_EVERY = 900


@dataclass(frozen=True)
class WorkerJob:
    agent: LocalAgent
    queues: tuple[AgentQueue, ...]
    team: TeamSpec | None = None

    def check(self) -> None:
        """Raises `InvalidInput` if it cannot start."""
        self.agent.check()
        if self.team:
            check_prices(self.team, {queue.name for queue in self.queues}, self.agent.name, self.agent.unpriced)
        for queue in self.queues:
            if queue.summary_model is not None:
                model = _summary_model(queue.summary_model)
                if self.team:
                    check_prices(self.team, {queue.name}, self.agent.name, model._unpriced)

    @property
    def label(self) -> str:
        return f"worker {self.agent.name}"

    async def service(self, store: Store) -> Worker:
        return Worker(store, self.agent, self.queues)


@dataclass(frozen=True)
class CoordinatorJob:
    team: str
    code: TeamCode

    @property
    def label(self) -> str:
        return f"coordinator {self.team}"

    async def service(self, store: Store) -> Coordinator:
        return Coordinator(store, await Registry(store).team(self.team), self.code)


Job = WorkerJob | CoordinatorJob


def _summary_model(choice: ModelChoice) -> Model:
    try:
        model = resolve_model(choice)
    except InvalidInput as error:
        raise InvalidInput(f"The team's summary_model cannot be used. {error}") from None
    if isinstance(model, SemanticRouter):
        raise InvalidInput("A SemanticRouter writes no text, so it cannot be a summary_model. Give a language model.")
    return model


async def serve_as_process(
    job: Job, settings: Settings, ready: Callable[[], object], health: Health | None = None
) -> None:
    """For a process that does nothing else. It stops on a signal, and ends itself if its event loop is stuck."""
    watchdog = Watchdog(ends_process=True)

    def started(bus: Bus) -> None:
        watching.enter_context(watchdog.watching())  # Not before, since to load a model may block for long.
        if health:
            health.checks = [watchdog.problem, lambda: None if bus.connected else NO_BUS]
        ready()

    with contextlib.ExitStack() as watching:
        await serve(job, settings, stop_on_signals(), started)


async def serve(job: Job, settings: Settings, stop: anyio.Event, ready: Callable[[Bus], object]) -> None:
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
                    watching.start_soon(_watch_clock, Store(bus))
                    ready(bus)
                watching.cancel_scope.cancel()
    finally:
        await bus.close()
        if tracer:
            tracer.flush()


async def _watch_clock(store: Store) -> None:
    while True:
        with contextlib.suppress(BusUnavailable):  # A login may not be allowed to ask.
            if problem := await clock_problem(store):
                log().warning(problem)
        await anyio.sleep(CLOCK_CHECKED_EVERY)


def settle_memory() -> None:
    """For a process of our own: what is loaded by now lives forever, so the collector need not walk it."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    gc.enable()
