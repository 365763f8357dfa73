"""Building each model request of a turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from teambus_protocol.schema import wording
from teambus_protocol.schema.messages import Json, ToolSpec, current_request
from teambus_protocol.schema.turns import Turn
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import accepts
from teambus_worker.agent.model_call import new_request
from teambus_worker.agent.output import OutputType
from teambus_worker.agent.remember import Remembered
from teambus_worker.agent.repeats import is_repeating
from teambus_worker.agent.team_tools import routes_of
from teambus_worker.agent.view import Conversation
from teambus_worker.models.base import Model, ModelRequest
from teambus_worker.tools.toolbox import Toolbox


@dataclass(frozen=True)
class ReadyAgent:
    """A model agent in its worker, with its model and its toolsets open."""

    model: Model
    instructions: Callable[[ActiveTurn], Awaitable[str]]
    toolbox: Toolbox
    output: OutputType | None
    scripted: bool
    unpriced: list[str]


class Prompt:
    def __init__(self, agent: ReadyAgent, active: ActiveTurn, instructions: str, remembered: Remembered) -> None:
        self._agent, self._active, self._turn, self._instructions = agent, active, active.turn, instructions
        self.remembered = remembered
        self._routes = routes_of(active.turn, current_request(active.history))
        self._conversation = Conversation(active.turn.agent_name, remembered.history)

    def request(self) -> ModelRequest:
        agent, turn, replies = self._agent, self._turn, self._active.replies
        (conversation := self._conversation).catch_up(self._active.steps)
        team_specs, recall = team_specs_of(agent.toolbox, turn), agent.toolbox.spare
        own_tools = (*(spec for spec in agent.toolbox.specs if spec.name not in team_specs), *team_specs.values())
        tools = (*own_tools, recall) if recall and self.remembered.offers_recall else own_tools
        limit = None if agent.scripted else turn.repeats
        if way_out := bool(limit and is_repeating(conversation.shown, self._active.steps, limit)):
            tools = ()

        system, schema = [self._instructions, turn.briefing], None
        if agent.output:
            system.append(wording.answer_format(agent.output.schema))
            # Some servers switch tools off when given a schema, so it waits until the model has tried to answer.
            has_tried = replies and replies[-1].rejected == "invalid"
            if agent.output.schema.get("type") == "object" and (has_tried or not tools):
                tools, schema = (), agent.output.schema

        def offered(name: str, arguments: Json) -> bool:
            if name in team_specs:
                return set(team_specs[name].parameters.get("required", ())) <= arguments.keys()
            return accepts(agent.toolbox, name, arguments)

        return new_request(
            self._active,
            system="\n\n".join(filter(None, system)),
            messages=conversation.for_request(has_tools=bool(tools), way_out=way_out),
            transcript=conversation.stored,
            tools=tools,
            only_recalls=bool(tools) and not own_tools,
            schema=schema,
            params=turn.options.params,
            routes=self._routes,
            number=turn.calls_made + len(replies),
            first=not (turn.has_called or any(not reply.rejected for reply in replies)),
            accepts=offered,
        )


def team_specs_of(toolbox: Toolbox, turn: Turn) -> dict[str, ToolSpec]:
    """A team's tool replaces the agent's own of that name, unless that one needs approval."""
    gated = {name for name, tool in toolbox.tools.items() if tool.options.approval}
    return {tool.spec.name: tool.spec for tool in turn.team_tools if tool.spec.name not in gated}
