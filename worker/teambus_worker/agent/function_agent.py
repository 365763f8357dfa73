"""Plain code as an agent."""

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from msgspec.structs import replace

from teambus_protocol.schema.calls import ANSWER, CodeCall
from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.limits import check_flag, check_size
from teambus_protocol.schema.messages import AssistantMessage, current_request
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import FunctionStep
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.turns import Answered, Failed, Outcome, Transferred
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.calls import transfer_in
from teambus_worker.agent.colleagues import named
from teambus_worker.agent.run_once import Finished, Raised, run_once
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.invoke import invoke, with_errors_explained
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
            active.progress.begin_step(0)
            if (earlier := active.earlier_answer()) and not (earlier.error and self.idempotent):
                active.progress.write(earlier.message.content)
                active.add(earlier)
            elif step := await self._call(active):
                active.progress.write(step.message.content)
                await active.record(step)
            else:
                cause = f"{self.name} was interrupted, and its outcome is unknown."
                return Failed(Failure("interrupted", f"{cause} If it is safe to run again, set idempotent=True."))
        ended = active.steps[0]
        assert isinstance(ended, FunctionStep)
        if ended.error:
            return Failed(ended.error)
        if ended.transfer:
            return Transferred(named(ended.transfer, active.turn.transfer_targets))
        return Answered(ended.message.content)

    async def _call(self, active: ActiveTurn) -> FunctionStep | None:
        """Runs the function. Returns None if an earlier run of it was cut off."""
        started, context = time.time(), active.answer_context()
        message = current_request(active.messages)
        bound = (
            functools.partial(self.fn, message, context) if self._takes_context else functools.partial(self.fn, message)
        )
        fn = functools.partial(invoke, bound, users_own=True)
        ending = await run_once(
            active, CodeCall(call_id=ANSWER, name=self.name), context, fn, idempotent=self.idempotent
        )
        nothing = AssistantMessage(agent_name=active.turn.agent_name)
        step = FunctionStep(nothing, started=started, seconds=time.time() - started, usage=context.added_usage())
        if isinstance(ending, Raised):
            return replace(step, error=Failure("agent", f"{self.name} failed. {ending.error}"))
        if not isinstance(ending, Finished):
            return None
        step = replace(step, context=ending.context, not_stored=ending.not_stored)
        try:
            if transfer := transfer_in(ending.value, active.turn):
                return replace(step, transfer=transfer)
            return replace(step, message=replace(nothing, content=_as_answer(ending.value)))
        except (ToolError, InvalidInput) as problem:
            error = Failure("agent", f"{self.name} ran, and its answer is of no use. {problem}")
            return replace(step, error=error, not_stored=str(problem))


def _as_answer(value: Any) -> str:
    content: str = "" if value is None else with_errors_explained(lambda: as_text(value))
    check_size("answer", len(content.encode()))
    if not content.strip():
        raise ToolError("The function returned no answer. Return text, or a value that JSON can hold.")
    return content


def _takes_context(name: str, fn: Callable[..., Any]) -> bool:
    if not callable(fn):
        raise InvalidInput(f"FunctionAgent({name!r}, fn) needs a function, not {type(fn).__name__}.")
    try:
        parameters = signature_of(fn).parameters.values()
    except ValueError:  # Some builtins have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p for p in positional if p.default is p.empty]
    if len(required) > 2 or not parameters:
        raise InvalidInput(f"The function of {name!r} must take (message) or (message, ctx).")
    return len(required) == 2 or any(p.name == "ctx" or "ToolContext" in str(p.annotation) for p in positional[1:2])
