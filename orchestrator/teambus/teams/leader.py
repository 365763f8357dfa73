"""Teams whose leader delegates to the members."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args

from msgspec.structs import replace

from teambus.core.kinds import BUILT_IN
from teambus.core.kinds.base import Kind
from teambus.teams.agents import AnyAgent
from teambus.teams.base import Describe, Joinable, TeamDefinition, TeamOptions, label_of
from teambus.teams.policy import Policy
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.results import Output
from teambus_protocol.schema.teams import LEADER, Path, Reasoning, Sharing, TeamSpec
from teambus_worker.agent.model_agent import ModelAgent
from teambus_worker.models.choice import ModelChoice

if TYPE_CHECKING:
    from teambus_worker.knowledge import Knowledge

Mode = Literal["route", "coordinate", "collaborate"]


class LeaderDefinition(TeamDefinition[Output]):
    """A leader, itself an agent in a process of its own, delegates to members: agents, or other teams.

    Args:
        mode: "route" forwards the request to one member, whose answer is final. "coordinate" gives members tasks of
            their own. "collaborate" gives all of them the same task. In those two the leader writes the answer.
        model: The leader's. By default `TEAMBUS_MODEL`, and failing that the first local member's.
        enable_agentic_context: The leader keeps a shared context, which members are shown.
        share_member_interactions: Members are shown what their peers were asked and what they answered.
        get_member_information_tool: The leader can look up its members' roles and tools.
        add_member_tools_to_system_message: The leader's system message lists each member's tools.
        search_knowledge: The leader can search `knowledge`, or call `retriever`.
        reasoning: Plan, step by step, before delegating. `reasoning_model` or `reasoning_agent` implies it.
        strict_routing: When the leader answers a new request in prose, make it choose a member.
        member_timeout: Seconds that a member's turn may take before the leader is told that it failed.

    Also takes `role`, `examples`, `output_type`, `limits`, `policy`, `hooks`, `summary_model`, `on_agent_changed`,
    `triggers`, `on_task_finished` and `processes`.
    """

    def __init__(
        self,
        members: Iterable[Joinable],
        *,
        name: str | None = None,
        mode: Mode = "coordinate",
        model: ModelChoice = None,
        instructions: str | Sequence[str] = "",
        enable_agentic_context: bool = False,
        share_member_interactions: bool = False,
        get_member_information_tool: bool = False,
        add_member_tools_to_system_message: bool = True,
        knowledge: "Knowledge | None" = None,
        retriever: Callable[[str], Any] | None = None,
        search_knowledge: bool = True,
        reasoning: bool = False,
        reasoning_model: ModelChoice = None,
        reasoning_agent: AnyAgent | None = None,
        reasoning_min_steps: int = 1,
        reasoning_max_steps: int = 10,
        strict_routing: bool = False,
        member_timeout: float | None = None,
        **options: Unpack[TeamOptions[Output]],
    ) -> None:
        if mode not in get_args(Mode):
            raise InvalidInput(f'mode must be "route", "coordinate" or "collaborate", not {mode!r}.')
        check_count("reasoning_min_steps", reasoning_min_steps)
        what = f"With reasoning_min_steps={reasoning_min_steps}, reasoning_max_steps"
        check_count(what, reasoning_max_steps, reasoning_min_steps)
        if reasoning_model is not None and reasoning_agent is not None:
            raise InvalidInput("Give reasoning_model or reasoning_agent, not both: the agent has a model of its own.")
        if not isinstance(reasoning_agent, AnyAgent | None):
            raise InvalidInput(f"reasoning_agent must be an agent, not {type(reasoning_agent).__name__}.")
        if member_timeout is not None:
            check_seconds("member_timeout", member_timeout)
        super().__init__(members, name=name, **options)

        self.mode, self.model, self.instructions = mode, model, instructions
        self.enable_agentic_context = enable_agentic_context
        self.share_member_interactions = share_member_interactions
        self.get_member_information_tool = get_member_information_tool
        self.add_member_tools_to_system_message = add_member_tools_to_system_message
        self.knowledge, self.retriever, self.search_knowledge = knowledge, retriever, search_knowledge
        self.reasoning = reasoning or reasoning_model is not None or reasoning_agent is not None
        self.reasoning_model, self.reasoning_agent = reasoning_model, reasoning_agent
        self.reasoning_min_steps, self.reasoning_max_steps = reasoning_min_steps, reasoning_max_steps
        self.strict_routing, self.member_timeout = strict_routing, member_timeout

    @property
    def members(self) -> list[Joinable]:
        return list(self._members)

    @property
    def _kind(self) -> Kind:  # type: ignore[override]
        return BUILT_IN[self.mode]

    def _check(self, members: list[Joinable]) -> None:
        super()._check(members)
        check_led(members)

    def _describe(self, describe: Describe, path: Path) -> TeamSpec:
        model = self.model if self.model is not None or os.environ.get("TEAMBUS_MODEL") else _first_model(self)
        knowledge, retriever = (self.knowledge, self.retriever) if self.search_knowledge else (None, None)
        leader = ModelAgent(LEADER, self.instructions, model=model, knowledge=knowledge, retriever=retriever)
        members = tuple(describe(member, path) for member in (leader, *self._members))
        reasoning = None
        if self.reasoning:
            thinker = self.reasoning_model or model
            reasoner = self.reasoning_agent or ModelAgent("reasoner", self.instructions, model=thinker)
            steps = self.reasoning_min_steps, self.reasoning_max_steps
            reasoning = Reasoning(describe(reasoner, (*path, LEADER)), *steps)
        sharing = Sharing(
            brief=self.enable_agentic_context,
            interactions=self.share_member_interactions,
            information_tool=self.get_member_information_tool,
            member_tools=self.add_member_tools_to_system_message,
        )
        spec = TeamSpec(self.name, self.mode, members, sharing=sharing, reasoning=reasoning)
        return replace(spec, strict_routing=self.strict_routing, member_timeout=self.member_timeout)


def check_led(members: list[Joinable]) -> None:
    for member in members:
        if agent_id(label_of(member)) == LEADER:
            raise InvalidInput(f"A member cannot be called {member.name!r}: that is the leader's name. Rename it.")
        if isinstance(member, TeamDefinition) and member.policy != Policy():
            raise InvalidInput(f"The member {label_of(member)!r} has a policy. Move it to the outermost team.")
        if isinstance(member, TeamDefinition) and (member.triggers or member.on_task_finished):
            raise InvalidInput(
                f"The member {label_of(member)!r} has triggers or on_task_finished, but has no tasks of its own. "
                "Move them to the outermost team."
            )


def _first_model(team: TeamDefinition) -> ModelChoice:
    for member in team._members:
        model: ModelChoice = getattr(member, "model", None)
        if model := model or (_first_model(member) if isinstance(member, TeamDefinition) else None):
            return model
    return None
