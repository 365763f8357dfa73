"""A team running on this machine: its bus, its coordinator and a process for each local agent."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio
from msgspec.structs import replace

from teambus.client import locate
from teambus.client.link import Link
from teambus.client.listing import approvals, questions
from teambus.client.teams import remove_member
from teambus.coordinator.define import define, differences, meet_remote_agents
from teambus.coordinator.erase import erase_team
from teambus.local.buses import bus_for_team
from teambus.local.forks import Forks
from teambus.local.importing import refuse_while_importing
from teambus.local.jobs import Job, WorkerJob
from teambus.local.loop import first_error, spawn
from teambus.local.runners import InChild, InProcess, Runner
from teambus.serve.app import App, JobInApp
from teambus.serve.callbacks import calling_back
from teambus.serve.notices import tell_of
from teambus.serve.plan import Plan
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import InvalidInput, TeambusError
from teambus_protocol.schema.teams import Member
from teambus_protocol.storage.registry import Registry, Roster
from teambus_protocol.telemetry.logs import log

COORDINATOR = "/coordinator"
_SCRIPTED = (
    "The team {!r} is live in this folder, and a ScriptedModel would answer its users. "
    "Give the scripted team another name, or name its bus with NATS_URL."
)


@dataclass(frozen=True)
class Options:
    url: str | None = None
    app: str | None = None
    """If set, children import their code from here, and are not sent it."""
    services: Sequence[str] = ()
    """APPs of further agents to serve to the whole bus."""
    replicas: int = 1
    folder: Path | None = None
    reset: bool = False
    patient: bool = False
    """Start even if a remote member has never been seen."""
    is_successor: bool = False
    """A live team of its name is its own earlier code, which is about to be stopped."""
    grace: float = 3
    """Seconds that the steps under way get, when the team stops."""

    @classmethod
    def for_serving(cls, url: str | None, app: str, services: Sequence[str], replicas: int, reset: bool) -> "Options":
        """Returns the options of a team that stays up: its private bus keeps its data, and its steps finish."""
        return cls(url, app, services, replicas, locate.DEFAULT_FOLDER, reset, patient=True, grace=math.inf)


class Launch:
    link: Link
    settings: Settings

    def __init__(self, plan: Plan, options: Options, forks: Forks | None = None) -> None:
        refuse_while_importing()
        log()  # A wrong TEAMBUS_LOG is refused now, and not in the middle of a task.
        self._plan, self._options, self._grace = plan, options, options.grace
        self._runners: dict[str, list[Runner]] = {}
        """By the first queue that they serve."""
        self._retiring: list[anyio.TaskHandle[None]] = []
        self._exits = contextlib.AsyncExitStack()
        self._callbacks = contextlib.AsyncExitStack()
        self._forks = self._exits.enter_context(contextlib.closing(forks or Forks()))

    async def start(self) -> None:
        try:
            with first_error():
                await self._start()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.stop(grace=0)
            raise

    async def _start(self) -> None:
        plan, options = self._plan, self._options
        services = [self._prepare(App(text).worker_job(None), JobInApp(text, None)) for text in options.services]
        jobs: list[tuple[str, Job]] = [("", plan.coordinator), *plan.by_path.items()]
        once = {id(job): (part, job) for part, job in jobs}.values()
        own = [self._prepare(job, JobInApp(options.app, part) if options.app else None) for part, job in once]
        if plan.processes:
            self._forks.start()

        apart = await self._must_keep_apart()
        self.settings = await self._exits.enter_async_context(bus_for_team(options.url, options.folder, apart=apart))
        self.link = Link(self.settings)
        self._exits.push_async_callback(self.link.aclose)
        store = await self.link.store()
        if not plan.spec.private and await self.link.has_coordinator(plan.spec.name):
            self._grace = math.inf  # We are one more replica, and may be running other people's tools when we stop.
            changes = differences((await Registry(store).roster(plan.spec.name)).defined, plan.spec)
            if changes and not options.is_successor:
                log().warning(
                    f"the live team {plan.spec.name!r} differs from this one in {', '.join(changes)}. Both will now "
                    "answer its tasks. Stop the other, or give this one another name"
                )
        await define(store, plan.spec, reset=options.reset)
        if plan.spec.private:
            self._exits.push_async_callback(self._forget, store)
        await self._callbacks.enter_async_context(calling_back(store.bus, plan))
        async with anyio.create_task_group() as group:
            group.start_soon(self._run, own)
            await self._run(services)
            team = await self.link.team(plan.spec.name)
            plan.name_remote_agents(await meet_remote_agents(store, team, insist=not options.patient))

    async def _must_keep_apart(self) -> bool:
        """A test's scripted team must not answer the users of the team that `teambus up` serves in its folder."""
        if not self._plan.scripted or self._options.is_successor or not await self._is_live_in_folder():
            return False
        if self._options.folder:
            raise InvalidInput(_SCRIPTED.format(self._plan.spec.name))
        log().warning(f"the team {self._plan.spec.name!r} is live in this folder, so this scripted one runs apart")
        return True

    async def _is_live_in_folder(self) -> bool:
        if self._plan.spec.private or locate.chosen_bus(self._options.url) or not (found := locate.bus_in_folder()):
            return False
        name = self._plan.spec.name
        async with contextlib.aclosing(Link(found)) as link:
            workers = await presence.workers((await link.store()).bus)
            return any(name in worker.teams for worker in workers) or await link.has_coordinator(name)

    async def stop(self, grace: float | None = None) -> None:
        async with self._exits:
            await self.stop_serving(grace)

    async def stop_serving(self, grace: float | None = None) -> None:
        """Keeps the bus. Workers go first, since they need a coordinator to take their last reports."""
        grace = self._grace if grace is None else grace
        for task in self._retiring:
            task.cancel()
            await task.wait()
        async with self._callbacks:
            workers, self._runners = self._runners, {}
            coordinators = workers.pop(COORDINATOR, [])
            try:
                await _stop([runner for runners in workers.values() for runner in runners], grace)
            finally:
                await _stop(coordinators, grace)

    async def add(self, plan: Plan, member: Member) -> None:
        """Brings the running team in line with `plan`, which has that member anew."""
        queues = {agent.queue for agent in member.agents()}
        jobs: list[Job] = [job for job in plan.workers if queues & {served.name for served in job.queues}]
        ours, theirs = plan.coordinator.code, self._plan.coordinator.code
        if ours.output_types != theirs.output_types or ours.kinds.keys() != theirs.kinds.keys():
            jobs.append(plan.coordinator)
        if plan.scripted and await self._is_live_in_folder():
            raise InvalidInput(_SCRIPTED.format(plan.spec.name))
        await self._replace(jobs)
        await self._change(lambda roster: roster.adding(member))
        self._plan = plan

    async def remove(self, name: str) -> Member:
        member = await remove_member(await self.link.store(), self._plan.spec.name, name)
        # A process that also serves another place in the tree stays, and so do those of a nested team.
        if any([served.name for served in job.queues] == [member.queue] for job in self._plan.workers):
            self._retire(self._runners.pop(member.queue, []), member)
        return member

    async def serve_guest(self, job: WorkerJob) -> None:
        await self._replace([job])
        queue = job.queues[0].name
        await self._change(lambda roster: replace(roster, guests=tuple({*roster.guests, queue})))

    async def _change(self, change: Callable[[Roster], Roster]) -> None:
        await Registry(await self.link.store()).amend(self._plan.spec.name, change)

    def _prepare(self, job: Job, source: JobInApp | None) -> list[Runner]:
        if isinstance(job, WorkerJob):
            job.check()
        count = self._options.replicas
        runners: list[Runner] = [
            InChild(self._forks, job, source) if self._plan.processes else InProcess(job) for _ in range(count)
        ]
        self._runners[_slot(job)] = runners
        return runners

    async def _run(self, groups: Iterable[list[Runner]]) -> None:
        await anyio.gather(*(runner.run_on(self.settings) for runners in groups for runner in runners))

    async def _replace(self, jobs: Sequence[Job]) -> None:
        """The new processes are up before the old ones stop taking work."""
        before = dict(self._runners)
        try:
            with first_error():
                await self._run([self._prepare(job, None) for job in jobs])
        except BaseException:
            failed = [new for slot, own in self._runners.items() for new in own if new not in before.get(slot, ())]
            self._runners = before
            with anyio.CancelScope(shield=True):
                await _stop(failed, 0)
            raise
        if replaced := [runner for job in jobs for runner in before.get(_slot(job), [])]:
            # An idle one ends at once, and a busy one has stopped taking turns well before this is over.
            with anyio.move_on_after(1):
                await self._retire(replaced, None).wait()

    def _retire(self, runners: list[Runner], member: Member | None) -> anyio.TaskHandle[None]:
        async def retire() -> None:
            try:
                while member and await self._has_work(member):
                    pass
                await _stop(runners, math.inf)
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(runners, 0)

        self._retiring.append(task := spawn(retire()))
        return task

    async def _has_work(self, member: Member) -> bool:
        """Looks twice, since work passes from a queue to a wait and back."""
        store = await self.link.store(patient=True)
        for _ in range(2):
            await anyio.sleep(0.5)
            waiting = await store.next(store.names.turns, store.names.turns_of(member.queue), 0)
            team = self._plan.spec.name
            parked = {approval.agent_name for approval in await approvals(store, team)}
            parked |= {question.agent_name for question in await questions(store, team)}
            if waiting or member.name in parked:
                return True
        return False

    async def _forget(self, store: Store) -> None:
        with anyio.move_on_after(10), contextlib.suppress(TeambusError):  # Or another team's upkeep will.
            dropped = await erase_team(store, await Registry(store).roster(self._plan.spec.name))
            if self._plan.on_task_finished:
                await anyio.amap(functools.partial(tell_of, self._plan.on_task_finished), dropped)


def _slot(job: Job) -> str:
    return job.queues[0].name if isinstance(job, WorkerJob) else COORDINATOR


async def _stop(runners: list[Runner], grace: float) -> None:
    await anyio.amap(lambda runner: runner.stop(grace), runners)
