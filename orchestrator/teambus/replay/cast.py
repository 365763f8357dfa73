"""A team's code, opened for replays: who takes the turns of each queue."""

import contextlib
import copy
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from teambus.coordinator.team_code import TeamCode
from teambus.replay.turn import RecordedModel, ReplayedTurn
from teambus.serve.plan import Plan
from teambus_protocol.schema.teams import AgentInfo, Member, TeamSpec
from teambus_protocol.schema.turns import Outcome
from teambus_protocol.storage.registry import Roster
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.agent.output import OutputType
from teambus_worker.models.base import Model
from teambus_worker.models.choice import resolve_model
from teambus_worker.workflow.leader import OpenWorkflow, WorkflowLeader


@dataclass
class Cast:
    """The dicts are by queue. Any other queue's agent is played from the recording."""

    spec: TeamSpec
    code: TeamCode
    models_are_recorded: bool
    agents: dict[str, Callable[[ReplayedTurn], Awaitable[Outcome]]] = field(default_factory=dict)
    workflows: dict[str, OpenWorkflow] = field(default_factory=dict)
    summary_models: dict[str, Model] = field(default_factory=dict)
    output_types: dict[str, OutputType] = field(default_factory=dict)
    infos: dict[str, AgentInfo] = field(default_factory=dict)

    def team_for(self, stored: Roster) -> TeamSpec:
        """The team as it would be if this code were deployed over the stored one."""
        defined = replace(self._informed(self.spec, stored.defined), name=stored.defined.name)
        return replace(stored, defined=defined).current()

    def _informed(self, team: TeamSpec, stored: TeamSpec | None) -> TeamSpec:
        return replace(team, members=tuple(self._informed_member(member, stored) for member in team.members))

    def _informed_member(self, member: Member, stored: TeamSpec | None) -> Member:
        """No remote member is asked about itself, so it stays as it was last known."""
        known = stored.members if stored else ()
        if member.service_id:
            before = next((each for each in known if each.service_id == member.service_id), member)
            return replace(before, context_keys=member.context_keys)
        before = next((each for each in known if each.id == member.id), member)
        if member.team:
            return replace(member, team=self._informed(member.team, before.team))
        if member.describes_itself:
            return replace(member, role=before.role, examples=before.examples)
        return replace(member, tools=info.tool_descriptions) if (info := self.infos.get(member.queue)) else member


@contextlib.asynccontextmanager
async def opened_cast(plan: Plan, *, recorded: bool) -> AsyncIterator[Cast]:
    cast = Cast(plan.spec, plan.coordinator.code, recorded)
    async with contextlib.AsyncExitStack() as opened:
        for job in plan.workers:
            queues = [queue.name for queue in job.queues]
            if isinstance(job.agent, WorkflowLeader):
                cast.workflows |= dict.fromkeys(queues, opened.enter_context(job.agent.open_workflow()))
            elif isinstance(job.agent, ModelAgent):
                agent = copy.copy(job.agent)
                agent.model = RecordedModel() if recorded else agent.model
                info, take_turn = await opened.enter_async_context(agent.opened())
                cast.agents |= dict.fromkeys(queues, take_turn)
                if agent.output_type is not None:
                    cast.output_types |= dict.fromkeys(queues, OutputType(agent.output_type))
                cast.infos |= dict.fromkeys(queues, info)
            for queue in () if recorded else job.queues:
                if queue.summary_model is not None:
                    await (model := resolve_model(queue.summary_model)).open()
                    opened.push_async_callback(model.close)
                    cast.summary_models[queue.name] = model
        yield cast
