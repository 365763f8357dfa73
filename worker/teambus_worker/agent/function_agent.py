"""Plain code as an agent."""

import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_flag, check_size
from teambus_protocol.schema.messages import AssistantMessage, current_request
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.turns import Answered, Failed, FunctionStep, Outcome, Transferred
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.calls import transfer_in
from teambus_worker.agent.colleagues import named
from teambus_worker.tools.context import changes_to
from teambus_worker.tools.invoke import invoke
from teambus_worker.tools.options import needs_approval
from teambus_worker.tools.results import as_text


class CodeAgent(LocalAgent):
    """`fn(message)` or `fn(message, ctx)` returns the answer, or a `Transfer`."""

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        *,
        role: str | None = None,
        examples: Iterable[str] = (),
        service_id: str | None = None,
        idempotent: bool = False,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> None:
        super().__init__(name, role, examples, service_id, concurrency)
        check_flag("idempotent", idempotent)
        self.fn = fn
        self.idempotent = idempotent
        self._takes_context = _takes_context(name, fn)
        self.check()

    def check(self) -> None:
        if needs_approval(self.fn):
            raise InvalidInput(
                f"The function of {self.name!r} needs approval, which a FunctionAgent cannot ask for. "
                "Give it to an Agent as a tool."
            )

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[AgentInfo, TakeTurn]]:
        yield self.info(), self._take_turn

    async def _take_turn(self, active: ActiveTurn) -> Outcome:
        if not active.steps:
            if active.interrupted and not self.idempotent:
                cause = f"{self.name} was interrupted by a crash, and its outcome is unknown."
                return Failed(Failure("interrupted", f"{cause} If it is safe to run again, set idempotent=True."))
            await active.record(await self._call(active))
        step = active.steps[0]
        assert isinstance(step, FunctionStep)
        if step.error:
            return Failed(step.error)
        if step.transfer:
            return Transferred(named(step.transfer, active.turn.transfer_targets))
        return Answered(step.message.content)

    async def _call(self, active: ActiveTurn) -> FunctionStep:
        active.progress.begin_step(0)
        started, context = time.time(), active.tool_context(f"turn {active.turn.number}")
        arguments = (current_request(active.messages), context)[: 1 + self._takes_context]
        content, transfer, change, error = "", None, None, None
        try:
            with active.in_span():
                value = await invoke(functools.partial(self.fn, *arguments), users_own=True)
            transfer = transfer_in(value, active.turn)
            content = "" if transfer or value is None else as_text(value)
            check_size("answer", len(content.encode()))
            if not (transfer or content.strip()):
                raise ToolError("The function returned no answer. Return text, or a value that JSON can hold.")
            change = changes_to(active.context, context.context)
        except (ToolError, InvalidInput) as problem:
            content, transfer, error = "", None, Failure("agent", f"{self.name} failed. {problem}")
        active.progress.write(content)
        message = AssistantMessage(content, agent_name=active.turn.agent_name)
        return FunctionStep(message, change, transfer, error, started, time.time() - started, context.added_usage())


def _takes_context(name: str, fn: Callable[..., Any]) -> bool:
    if not callable(fn):
        raise InvalidInput(f"FunctionAgent({name!r}, fn) needs a function, not {type(fn).__name__}.")
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # Some builtins have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p for p in positional if p.default is p.empty]
    if len(required) > 2 or not parameters:
        raise InvalidInput(f"The function of {name!r} must take (message) or (message, ctx).")
    return len(required) == 2 or any(p.name == "ctx" or "ToolContext" in str(p.annotation) for p in positional[1:2])
