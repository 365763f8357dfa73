"""Turning a team's objects into the data that is stored, and the jobs that run."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from teambus.coordinator.team_code import TeamCode
from teambus.local.jobs import CoordinatorJob, WorkerJob
from teambus.teams.agents import RemoteDefinition
from teambus.teams.base import Joinable, TeamDefinition, label_of
from teambus.teams.fingerprint import fingerprint
from teambus.teams.triggers import Subscription
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import agent_id, member_queue, service_queue
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.teams import Member, Path, PolicySpec, TeamSpec
from teambus_protocol.storage.registry import described_by
from teambus_worker.agent.base import LocalAgent
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.agent.output import OutputType
from teambus_worker.models.choice import ModelChoice, is_scripted
from teambus_worker.runtime.worker import AgentQueue
from teambus_worker.tools.hooks import Hook, name_of


class Plan:
    def __init__(self, team: TeamDefinition) -> None:
        self._name, self._private = team.name, not team._named
        self.processes = team.processes
        self.on_agent_changed: Callable[[Event], Any] | None = team.on_agent_changed
        self.on_task_finished, self.typed = team.on_task_finished, team._typed
        self._places: dict[str, tuple[LocalAgent, AgentQueue]] = {}
        self._summary_models: dict[Path, ModelChoice] = {}
        """Of each team that has one, by its path."""
        self._hooks: dict[Path, tuple[Hook, ...]] = {}
        self._remote: list[RemoteDefinition] = []
        policy = team.policy
        self._code = TeamCode(
            policy.validate_input, policy.validate_output, policy.rewrite_input, policy.rewrite_output
        )
        checks = self._code.added_to(PolicySpec(policy.ban_message, auto_ban=policy.auto_ban))
        self.spec = replace(self._team(team, ()), policy=checks, limits=_plain(team.limits), private=self._private)
        self._add_triggers(team)
        self.coordinator = CoordinatorJob(team.name, self._code)
        # An agent that stands in several places of the tree has one process for them all.
        jobs = {
            id(agent): WorkerJob(
                agent, tuple(queue for other, queue in self._places.values() if other is agent), self.spec
            )
            for agent, _ in self._places.values()
        }
        self.workers = list(jobs.values())
        self.scripted = any(is_scripted(getattr(job.agent, "model", None)) for job in self.workers)
        self.by_path = {path: jobs[id(agent)] for path, (agent, _) in self._places.items()}

    def _add_triggers(self, team: TeamDefinition) -> None:
        triggers = tuple(trigger._spec() for trigger in team.triggers)
        self.spec = replace(self.spec, triggers=triggers, notifies=team.on_task_finished is not None)
        for trigger in team.triggers:
            if isinstance(trigger, Subscription):
                self._code.subscriptions[trigger._spec()] = trigger
            elif not (isinstance(trigger.message, str) or self.spec.is_workflow):
                raise InvalidInput(f"The message of {trigger.name!r} must be text. Only a workflow takes a value.")

    def member(self, member: Joinable, path: Path) -> Member:
        id = agent_id(label := label_of(member))
        if isinstance(member, RemoteDefinition):
            self._remote.append(member)
            queue = service_queue(member.service_id)
            return Member(label, id, queue, service_id=member.service_id, context_keys=member.context_keys)
        if isinstance(member, LocalAgent):
            info, served = member.info(), self.queue(path, id)
            if isinstance(member, ModelAgent):
                served = served._replace(summary_model=self._summary_model_at(path))
            self._places["/".join((*path, id))] = member, served
            return described_by(
                info, Member(label, id, served.name, code=fingerprint(member), describes_itself=member.describes_itself)
            )
        team = replace(self._team(member, (*path, id)), name=label, limits=_plain(member.limits))
        return Member(label, id, role=member.role or f"A team of {_listed(team)}.", team=team, examples=member.examples)

    def _summary_model_at(self, path: Path) -> ModelChoice:
        """That of the nearest team that has one."""
        around = (path[:depth] for depth in range(len(path), -1, -1))
        return next((self._summary_models[each] for each in around if each in self._summary_models), None)

    def queue(self, path: Path, id: str) -> AgentQueue:
        """Returns the queue of a local agent of the team at `path`."""
        hooks = tuple(hook for depth in range(len(path) + 1) for hook in self._hooks.get(path[:depth], ()))
        return AgentQueue(member_queue(self._name, *path, id), self._name, self._private, hooks=hooks)

    def name_remote_agents(self, names: dict[str, str]) -> None:
        for agent in self._remote:
            agent.name = names.get(agent.service_id, agent.name)

    def _team(self, team: TeamDefinition, path: Path) -> TeamSpec:
        team._check(team._members)  # A member may have been given a policy since the team was made.
        if team.summary_model is not None:
            self._summary_models[path] = team.summary_model
        self._hooks[path] = hooks = tuple(team.hooks)
        self._code.kinds[team._kind.name] = team._kind
        spec = replace(team._describe(self.member, path), has_leader=team._kind.has_leader)
        spec = replace(spec, role=team.role or "", examples=team.examples, hooks=tuple(map(name_of, hooks)))
        if team.output_type is None:
            return spec
        self._code.output_types[path] = team.output_type
        return replace(spec, output_schema=OutputType(team.output_type).schema)


def _plain(limits: Limits) -> Limits:
    """A subclass may set a limit as a class attribute, which would not be stored."""
    return Limits(**{name: getattr(limits, name) for name in Limits.__struct_fields__})


def _listed(team: TeamSpec) -> str:
    members = team.members[1:] if team.has_leader else team.members
    return ", ".join(member.name + (f" ({member.role})" if member.role else "") for member in members)
