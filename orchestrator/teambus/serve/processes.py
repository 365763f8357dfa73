"""Running one coordinator or one worker in this process, until a signal stops it."""

import contextlib
from collections.abc import Callable

import anyio

from teambus.client import locate
from teambus.client.link import Link
from teambus.coordinator.define import define, meet_remote_agents
from teambus.local import jobs
from teambus.local.health import Health
from teambus.local.jobs import Job, WorkerJob
from teambus.local.loop import first_error
from teambus.serve.callbacks import calling_back
from teambus.serve.plan import Plan
from teambus_protocol.bus.settings import Settings

Ready = Callable[[str, str], object]
"""It is given what is ready, and the bus's URLs."""


async def run_coordinator(plan: Plan, url: str | None, *, reset: bool, ready: Ready, health: Health) -> None:
    settings = await _wait_for_bus(url)
    async with contextlib.AsyncExitStack() as stack:
        link = Link(settings)
        stack.push_async_callback(link.aclose)
        store = await link.store()
        await define(store, plan.spec, reset=reset)
        with first_error():
            await meet_remote_agents(store, await link.team(plan.spec.name), insist=False)
        if plan.on_agent_changed or plan.on_task_finished:
            await stack.enter_async_context(calling_back(store.bus, plan))
        else:
            await link.aclose()
        await _serve(plan.coordinator, settings, ready, health)


async def run_worker(job: WorkerJob, url: str | None, *, ready: Ready, health: Health) -> None:
    job.check()
    await _serve(job, await _wait_for_bus(url), ready, health)


async def _serve(job: Job, settings: Settings, ready: Ready, health: Health) -> None:
    def started() -> None:
        jobs.settle_memory()
        ready(job.label, settings.url)

    locate.in_use.append(settings)
    await jobs.serve_as_process(job, settings, started, health)


async def _wait_for_bus(url: str | None) -> Settings:
    """Returns the bus, after a moment's wait for one that `teambus up` may be starting."""
    with anyio.move_on_after(2):
        while locate.find_bus(url) is None:
            await anyio.sleep(0.1)
    return locate.require_bus(url)
