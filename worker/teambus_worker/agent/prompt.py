"""Building each model request of a turn."""

from dataclasses import dataclass

from teambus_protocol.schema import wording
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolSpec, UserMessage, current_request
from teambus_protocol.schema.turns import ModelStep, messages_of
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import accepts
from teambus_worker.agent.output import OutputType
from teambus_worker.agent.repeats import WAY_OUT, is_repeating
from teambus_worker.agent.team_tools import routes_of
from teambus_worker.agent.view import shown_to, without_calls
from teambus_worker.models.base import Model, ModelRequest
from teambus_worker.tools.toolbox import Toolbox


@dataclass(frozen=True)
class ReadyAgent:
    """A model agent in its worker, with its model and its toolsets open."""

    model: Model
    instructions: str
    toolbox: Toolbox
    output: OutputType | None
    scripted: bool


class Prompt:
    """Each request adds only the new steps to the one before."""

    def __init__(self, agent: ReadyAgent, active: ActiveTurn) -> None:
        self._agent, self._active, self._turn = agent, active, active.turn
        self._routes = routes_of(active.turn, current_request(active.history))
        self._transcript: tuple[Message, ...] = ()
        self._shown: tuple[Message, ...] = ()
        self._steps_told = 0

    def team_specs(self) -> dict[str, ToolSpec]:
        """A team's tool replaces the agent's own of that name, unless that one needs approval."""
        gated = {name for name, tool in self._agent.toolbox.tools.items() if tool.options.approval}
        return {tool.spec.name: tool.spec for tool in self._turn.team_tools if tool.spec.name not in gated}

    def request(self) -> ModelRequest:
        agent, turn, replies, team_specs = self._agent, self._turn, self._active.replies, self.team_specs()
        self._catch_up()
        shown = self._shown
        tools = (*(spec for spec in agent.toolbox.specs if spec.name not in team_specs), *team_specs.values())
        if turn.repeats and not agent.scripted and is_repeating(shown, self._active.steps, turn.repeats):
            tools, shown = (), (*shown, WAY_OUT)

        system, schema = [agent.instructions, turn.briefing], None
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

        return ModelRequest(
            agent_name=turn.agent_name,
            system="\n\n".join(filter(None, system)),
            messages=shown if tools else without_calls(shown),
            transcript=self._transcript,
            tools=tools,
            schema=schema,
            params=turn.params,
            routes=self._routes,
            number=turn.calls_made + len(replies),
            first=not (turn.has_called or any(not reply.rejected for reply in replies)),
            accepts=offered,
            waiting=self._active.held_up,
            before_sending=self._active.stop_if_fenced,
        )

    def _catch_up(self) -> None:
        """Every call has its result by now, and the new steps are the agent's own, so what it was shown stands."""
        new, name = [] if self._transcript else list(self._active.history), self._turn.agent_name
        for step in self._active.steps[self._steps_told :]:
            if isinstance(step, ModelStep) and step.rejected == "invalid":
                refused = AssistantMessage(step.message.content, agent_name=name)
                new += refused, UserMessage(wording.wrong_format(step.feedback))
            new += messages_of([step])
        self._transcript += tuple(new)
        self._shown += shown_to(name, new)
        self._steps_told = len(self._active.steps)
