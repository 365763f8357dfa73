"""Building each model request of a turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from teambus_protocol.schema import wording
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Json, ToolSpec, current_request
from teambus_protocol.schema.sent import Sent
from teambus_protocol.schema.text import encodable
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.calls import accepts
from teambus_worker.agent.output import OutputType
from teambus_worker.agent.repeats import WAY_OUT, is_repeating
from teambus_worker.agent.team_tools import routes_of
from teambus_worker.agent.view import Conversation
from teambus_worker.models.base import CallRecord, Model, ModelRequest
from teambus_worker.models.lenient_json import encode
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
    def __init__(self, agent: ReadyAgent, active: ActiveTurn, instructions: str) -> None:
        self._agent, self._active, self._turn, self._instructions = agent, active, active.turn, instructions
        self._routes = routes_of(active.turn, current_request(active.history))
        self._conversation = Conversation(active.turn.agent_name, active.history)
        stored = (digest for reply in active.replies if reply.sent for digest in reply.sent.texts)
        self._known_texts = {*active.turn.known_texts, *stored}

    def team_specs(self) -> dict[str, ToolSpec]:
        """A team's tool replaces the agent's own of that name, unless that one needs approval."""
        gated = {name for name, tool in self._agent.toolbox.tools.items() if tool.options.approval}
        return {tool.spec.name: tool.spec for tool in self._turn.team_tools if tool.spec.name not in gated}

    def request(self) -> ModelRequest:
        agent, turn, replies, team_specs = self._agent, self._turn, self._active.replies, self.team_specs()
        (conversation := self._conversation).catch_up(self._active.steps)
        tools = (*(spec for spec in agent.toolbox.specs if spec.name not in team_specs), *team_specs.values())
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

        record = CallRecord()
        return ModelRequest(
            agent_name=turn.agent_name,
            system="\n\n".join(filter(None, system)),
            messages=conversation.for_request(has_tools=bool(tools), way_out=way_out),
            transcript=conversation.stored,
            tools=tools,
            schema=schema,
            params=turn.options.params,
            routes=self._routes,
            number=turn.calls_made + len(replies),
            first=not (turn.has_called or any(not reply.rejected for reply in replies)),
            accepts=offered,
            waiting=self._active.held_up,
            before_sending=lambda: self._active.before_sending(record.unused),
            read=self._active.read,
            record=record,
        )

    def sent(self, request: ModelRequest) -> Sent:
        """For a request that has been made. A session stores each text of a prompt once."""
        parts = [encode(part).decode() if part else "" for part in (request.tools, request.schema)]
        texts = [encodable(request.system), *parts]
        digests = [text and digest(text, length=12) for text in texts]
        new = {key: text for key, text in zip(digests, texts, strict=True) if text and key not in self._known_texts}
        self._known_texts |= new.keys()
        record, way_out = request.record, request.messages[-1] is WAY_OUT
        return Sent(
            digests[0],
            digests[1],
            digests[2],
            new,
            way_out,
            record.as_stored,
            record.fit,
            (*record.failures,),
            record.unread,
        )
