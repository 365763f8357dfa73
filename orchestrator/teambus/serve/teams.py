"""The public classes of team: a definition, and the means to run it from a script."""

import contextlib
import os
from collections.abc import AsyncGenerator
from typing import Any, Self, Unpack

from msgspec.structs import replace

from teambus.client import listing, waits
from teambus.client.answers import raising, result_of
from teambus.client.session import Session
from teambus.client.submit import Submission, SubmitOptions
from teambus.client.teams import meet
from teambus.serve.launch import Options
from teambus.serve.local_team import LocalTeam
from teambus.serve.plan import Plan
from teambus.teams.agents import RemoteDefinition
from teambus.teams.base import Joinable, TeamDefinition, label_of
from teambus.teams.leader import LeaderDefinition
from teambus.teams.swarm import HubDefinition, SwarmDefinition
from teambus.teams.workflow import WorkflowDefinition
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import agent_id, new_id
from teambus_protocol.schema.limits import check_user
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Output, Result
from teambus_protocol.schema.teams import remote_stand_in_refused
from teambus_protocol.storage.registry import Roster
from teambus_worker.agent.output import OutputType


class RunnableTeam(TeamDefinition[Output]):
    async def run(self, msg: Any, *, timeout: float | None = None, **options: Unpack[SubmitOptions]) -> Result[Output]:
        """Runs one task, in a new session unless one is named.

        Raises `TaskFailed` or `TaskCancelled`. `timeout` ends only the wait, with `WaitTimeout`.
        """
        task = self._submission(msg, options)
        return await self._local.run(result_of(self._follow(task, False, timeout), task.task_id))

    def stream(
        self, msg: Any, *, timeout: float | None = None, **options: Unpack[SubmitOptions]
    ) -> AsyncGenerator[Event, None]:
        """Runs one task, yielding its events and its text. After `task_finished` it raises as `run` would."""
        task = self._submission(msg, options)
        return self._local.iterate(raising(self._follow(task, True, timeout)))

    def print_response(
        self, msg: Any, stream: bool = True, *, timeout: float | None = None, **options: Unpack[SubmitOptions]
    ) -> Result[Output]:
        """Runs one task and prints its answer; with `stream`, also the work as it happens. Blocks until it ends."""
        from teambus.terminal import print_answer, print_warnings, show

        task = self._submission(msg, options)
        events = self._follow(task, stream, timeout)
        result = self._local.bridge.run_blocking(show(raising(events)) if stream else result_of(events, task.task_id))
        print_answer(result)
        print_warnings(result)
        return result

    def session(self, id: str) -> Session:
        """As with `run`, an id that is not yet in use is a new, empty session."""
        return Session(self._local, self.name, id, create=True)

    async def approvals(self, *, user_id: str | None = None) -> list[Approval]:
        """The team's tool calls that wait for a decision, oldest first."""
        return await self._local.run(self._approvals(check_user(user_id)))

    async def approve(self, approval_id: str, *, by: str | None = None, arguments: Json | None = None) -> None:
        """`arguments` replace the model's. `by` is recorded, and the tool sees it."""
        await self._local.run(self._end_wait(approval_id, waits.approval(by, arguments)))

    async def deny(self, approval_id: str, reason: str = "", *, by: str | None = None) -> None:
        """The model is shown the reason."""
        await self._local.run(self._end_wait(approval_id, waits.denial(reason, by)))

    async def questions(self, *, user_id: str | None = None) -> list[Question]:
        """The team's questions that wait for an answer, oldest first."""
        return await self._local.run(self._questions(check_user(user_id)))

    async def answer(self, question_id: str, text: str) -> None:
        await self._local.run(self._end_wait(question_id, waits.answer(text)))

    async def add_agent(self, agent: Joinable) -> None:
        """Adds a member, to a running team too. One that has a member's name takes its place."""
        await self._local.run(self._add(agent))

    async def remove_agent(self, agent: "Joinable | str") -> None:
        """Work that the member was given finishes. Sessions in which it was active fall back to the default agent."""
        await self._local.run(self._remove(agent if isinstance(agent, str) else label_of(agent)))

    async def async_setup(self, *, reset_team: bool = False) -> None:
        """Starts the team, which its first use also does. `reset_team` forgets changes that were made to it live."""
        await self._local.run(self._local.start(Options(reset=reset_team)))

    async def close(self) -> None:
        await self._local.run(self._local.stop())

    async def __aenter__(self) -> Self:
        await self.async_setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __setattr__(self, name: str, value: object) -> None:
        """A guard that would have no effect is an error."""
        if name in ("limits", "policy", "hooks", "triggers", "on_task_finished") and self._local.launch:
            raise InvalidInput(f"The team is running, and would not use its new {name}. Close it first.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_local"}

    @property
    def _local(self) -> LocalTeam:
        """A fork starts the team again for itself, as another run of the script would."""
        local: LocalTeam = vars(self).get("_local") or vars(self).setdefault("_local", LocalTeam(self))
        if local.pid != os.getpid():
            self.name = self.name if self._named else f"team-{new_id()}"  # An unnamed team is erased when it stops.
            local = vars(self)["_local"] = LocalTeam(self)
        return local

    def _submission(self, msg: Any, options: SubmitOptions) -> Submission:
        return Submission(self._local.name, msg, options)

    async def _follow(self, task: Submission, detailed: bool, timeout: float | None) -> AsyncGenerator[Event, None]:
        link = await self._local.link()
        async with contextlib.aclosing(task.events(link, detailed=detailed, timeout=timeout)) as events:
            async for event in events:
                yield replace(event, result=self._typed(event.result)) if event.result else event

    def _typed(self, result: Result) -> Result:
        """`output` crosses the bus as JSON. Here, where the type is known, it becomes a value of it again."""
        for output_type in () if result.output is None else self._output_types(result.agent_name):
            with contextlib.suppress(ValueError):
                return OutputType(output_type).in_result(result)
        return result

    def _output_types(self, agent_name: str) -> list[Any]:
        found = [self.output_type]
        for member in self._members:
            if isinstance(member, RunnableTeam):
                found += member._output_types(agent_name)
            elif member.name == agent_name:
                found.insert(1, getattr(member, "output_type", None))
        return [output_type for output_type in found if output_type is not None]

    async def _approvals(self, user_id: str | None) -> list[Approval]:
        return await listing.approvals(await (await self._local.link()).store(), self.name, user_id)

    async def _questions(self, user_id: str | None) -> list[Question]:
        return await listing.questions(await (await self._local.link()).store(), self.name, user_id)

    async def _end_wait(self, wait_id: str, verdict: Verdict) -> None:
        await waits.end_wait(await self._local.link(), wait_id, verdict)

    async def _add(self, agent: Joinable) -> None:
        self._check([agent])
        if isinstance(agent, RemoteDefinition):
            await meet(agent)
        async with self._local.changing:
            before, id = self._members, agent_id(label_of(agent))
            members = list(({agent_id(label_of(member)): member for member in before} | {id: agent}).values())
            self._check(members)
            self._check_stand_in(agent, id)
            self._members = members
            try:
                if self._local.launch:
                    plan = Plan(self)
                    await self._local.launch.add(plan, plan.spec.named(id))
            except BaseException:
                self._members = before
                raise

    def _check_stand_in(self, agent: Joinable, id: str) -> None:
        """The stored team is checked too, but this one may not have started yet."""
        if not isinstance(agent, TeamDefinition):
            plan = Plan(self)
            if (old := plan.spec.member(id)) and plan.spec.would_lose_hooks(old, plan.member(agent, ())):
                raise remote_stand_in_refused(self.name, old.name)

    async def _remove(self, name: str) -> None:
        async with self._local.changing:
            if self._local.launch:
                member = await self._local.launch.remove(name)
            else:
                roster = Roster(Plan(self).spec)
                roster.removing(member := roster.defined.named(name))
            self._members = [other for other in self._members if agent_id(label_of(other)) != member.id]


class Team(LeaderDefinition[Output], RunnableTeam[Output]):
    __doc__ = LeaderDefinition.__doc__


class SwarmTeam(SwarmDefinition[Output], RunnableTeam[Output]):
    __doc__ = SwarmDefinition.__doc__


class SwarmCenterTeam(HubDefinition[Output], SwarmTeam[Output]):
    __doc__ = HubDefinition.__doc__


class Workflow(WorkflowDefinition[Output], RunnableTeam[Output]):
    __doc__ = WorkflowDefinition.__doc__
