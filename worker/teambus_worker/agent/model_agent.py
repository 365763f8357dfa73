"""A model with tools as an agent."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, cast

from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_flag
from teambus_protocol.schema.results import Output, TypeOf
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.text import encodable
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.ask_user import AskUser
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.loop import take_turn
from teambus_worker.agent.output import OutputType
from teambus_worker.agent.prompt import ReadyAgent
from teambus_worker.agent.recall import recall_tools
from teambus_worker.models.base import Model
from teambus_worker.models.choice import ModelChoice, is_scripted, resolve_model
from teambus_worker.tools.base import ToolContext
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.hooks import Hook, check_hooks
from teambus_worker.tools.invoke import invoke
from teambus_worker.tools.toolbox import Declared, Toolbox
from teambus_worker.tools.toolset import ToolSet

if TYPE_CHECKING:
    from teambus_worker.knowledge import Knowledge


class ModelAgent(Generic[Output], LocalAgent):
    """A model with tools."""

    def __init__(
        self,
        name: str,
        instructions: str | Sequence[str] | Callable[[ToolContext], Any] = "",
        *,
        role: str | None = None,
        examples: Iterable[str] = (),
        model: ModelChoice = None,
        tools: Iterable[Callable[..., Any] | ToolSet] = (),
        hooks: Iterable[Hook] | None = None,
        ask_user: bool = False,
        output_type: TypeOf[Output] = None,
        knowledge: "Knowledge | None" = None,
        retriever: Callable[[str], Any] | None = None,
        service_id: str | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> None:
        super().__init__(name, role, examples, service_id, concurrency)
        if callable(tools) or isinstance(tools, ToolSet | str):
            raise InvalidInput(f"The tools of {name!r} must be a list: tools=[...].")
        self.instructions = _checked(name, instructions)
        self.model = model
        self.hooks = check_hooks(name, self.hooks if hooks is None else hooks)
        check_flag("ask_user", ask_user)
        self.tools = [*tools, *([AskUser()] if ask_user else [])]
        self.output_type = output_type
        if knowledge is not None or retriever is not None:
            from teambus_worker.knowledge import search_toolset

            self.tools += filter(None, [search_toolset(knowledge, retriever)])
        if output_type is not None:
            OutputType(output_type)
        self._declared: Declared = {}
        self._toolbox()

    def __getstate__(self) -> dict[str, Any]:
        """A function is copied by name if it can be imported, and would then lose options that a script gave it."""
        return {**cast(dict[str, Any], super().__getstate__()), "_declared": self._toolbox().declared()}

    async def toolset(self, toolset: Callable[..., Any] | ToolSet) -> Self:
        """Adds a toolset or a function. A team that is already running sees it after `add_agent`."""
        Toolbox(self.name, [*self.tools, toolset])
        self.tools.append(toolset)
        return self

    def info(self) -> AgentInfo:
        return self._info(self._toolbox(), "")

    def check(self) -> None:
        self._model()
        check_hooks(self.name, self.hooks)

    def unpriced(self) -> list[str]:
        return self._model()._unpriced()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[AgentInfo, TakeTurn]]:
        model = self._model()
        async with contextlib.AsyncExitStack() as stack:
            resources: list[Model | ToolSet] = [model, *(tool for tool in self.tools if isinstance(tool, ToolSet))]
            for resource in resources:
                await resource.open()
                stack.push_async_callback(resource.close)
            toolbox = self._toolbox()
            output = None if self.output_type is None else OutputType(self.output_type)
            ready = ReadyAgent(model, self._instructions_for, toolbox, output, is_scripted(model), model._unpriced())
            yield replace(self._info(toolbox, model.id), unpriced=ready.unpriced), functools.partial(take_turn, ready)

    async def _instructions_for(self, active: ActiveTurn) -> str:
        if callable(self.instructions) and active.note is None:  # Once for the turn, whoever goes on with it.
            await active.keep_note(await _written(self.instructions, active))
        text = self.instructions if isinstance(self.instructions, str) else active.note
        identity = f"Your name is {self.name}." + (f" Your role: {self.role}" if self.role else "")
        return f"{text}\n\n{identity}".strip()

    def _toolbox(self) -> Toolbox:
        return Toolbox(self.name, self.tools, self._declared, recall_tools())

    def _model(self) -> Model:
        try:
            return resolve_model(self.model)
        except InvalidInput as error:
            raise InvalidInput(f"The agent {self.name!r} cannot start. {error}") from None

    def _info(self, toolbox: Toolbox, model: str) -> AgentInfo:
        about = {spec.name: spec.description.partition("\n")[0] for spec in toolbox.specs}
        instructions = self.instructions if isinstance(self.instructions, str) else ""
        info = replace(super().info(), instructions=instructions, model=model, steerable=True)
        return replace(info, tools=list(about), tool_descriptions=about)


def _checked(name: str, instructions: Any) -> str | Callable[[ToolContext], Any]:
    try:
        if not callable(instructions):
            return instructions if isinstance(instructions, str) else "\n".join(instructions)
        signature_of(instructions).bind("ctx")
    except (TypeError, ValueError):
        raise InvalidInput(f"The instructions of {name!r} must be text, lines, or a function of (ctx).") from None
    return cast(Callable[[ToolContext], Any], instructions)


async def _written(fn: Callable[[ToolContext], Any], active: ActiveTurn) -> str:
    with active.in_span():
        text = await invoke(functools.partial(fn, active.tool_context(f"turn {active.turn.number}")), users_own=True)
    lines = text if isinstance(text, list | tuple) else [text]
    if not all(isinstance(line, str) for line in lines):
        raise ToolError(f"The function must return text, not {type(text).__name__}.")
    return encodable("\n".join(lines))
