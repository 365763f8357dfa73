"""A workflow's function as the leader of its team."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any

from teambus_protocol.schema import step_results
from teambus_protocol.schema.errors import InvalidInput, MemberFailed, OutcomeUnknown, StepFailed, TeambusError
from teambus_protocol.schema.limits import check_size
from teambus_protocol.schema.messages import AssistantMessage, current_request
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import FunctionStep, WorkflowStep
from teambus_protocol.schema.teams import LEADER, AgentInfo
from teambus_protocol.schema.text import encodable
from teambus_protocol.schema.turns import Answered, Failed, Outcome, Suspended
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.options import needs_approval
from teambus_worker.tools.results import as_text
from teambus_worker.workflow.context import WorkflowContext
from teambus_worker.workflow.run import Misuse, Run

WorkflowFunction = Callable[[str, WorkflowContext], Awaitable[Any]]


class WorkflowLeader(LocalAgent):
    def __init__(self, fn: WorkflowFunction, output_types: Mapping[str, Any]) -> None:
        """`output_types` are the members', by id."""
        super().__init__(LEADER, None, (), None, DEFAULT_CONCURRENCY)
        self.fn, self._output_types = fn, output_types
        try:
            inspect.signature(fn).bind("message", "ctx")
            is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
        except (TypeError, ValueError):
            is_async = False
        if not is_async:
            raise InvalidInput(f"A Workflow needs an `async def fn(message, ctx)`, not {fn!r}.")
        if needs_approval(fn):
            raise InvalidInput(
                "The workflow's function needs approval, or holds one that does. Give that to an Agent as a tool."
            )

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[AgentInfo, TakeTurn]]:
        output_types = {id: OutputType(annotation) for id, annotation in self._output_types.items()}
        yield self.info(), lambda active: self._take_turn(active, output_types)

    async def _take_turn(self, active: ActiveTurn, output_types: Mapping[str, OutputType]) -> Outcome:
        if not (active.steps and isinstance(active.steps[-1], FunctionStep)):
            started, run = time.time(), Run(active)
            context = WorkflowContext(run, active.turn, output_types)
            try:
                ended = await run.until_stopped(self._answer(current_request(active.history), context))
            except Misuse as misuse:
                return Failed(Failure("agent", f"The workflow failed. {misuse}"))
            if isinstance(ended, Suspended):
                return ended
            answer = InvalidInput("Its code was cancelled.") if ended.cancelled() else ended.result()
            if isinstance(answer, BaseException):
                blamed = {each.step for each in _causes(answer) if isinstance(each, StepFailed | MemberFailed)}
                for result in run.to_redo(blamed):
                    active.add(WorkflowStep(step_results.forgotten(result)))
                return Failed(_failure(answer))
            active.progress.write(answer)
            message = AssistantMessage(answer, agent_name=active.turn.agent_name)
            await active.record(FunctionStep(message, started=started, seconds=time.time() - started))
        return Answered(active.steps[-1].message.content)

    async def _answer(self, message: str, context: WorkflowContext) -> str | BaseException:
        """It returns what the code raises, since a `SystemExit` that left a task would stop the event loop."""
        try:
            value = await self.fn(message, context)
            answer = "" if value is None else as_text(value)
            check_size("answer", len(answer.encode()))
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            return error
        return answer if answer.strip() else "Done."


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = [error], set[int]()
    while waiting:
        if id(found := waiting.pop()) not in seen:
            seen.add(id(found))
            yield found
            waiting += filter(None, [found.__cause__, found.__context__, *getattr(found, "exceptions", ())])


def _failure(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, TeambusError):
        log().warning("the workflow raised", exc_info=error)
        return Failure("agent", encodable(f"The workflow failed. {type(error).__name__}: {error}"))
    message = encodable(f"The workflow failed. {error}")
    if isinstance(error, MemberFailed) and error.error.code != "deadline":  # That would mean the workflow's own.
        return Failure(error.error.code, message)
    return Failure("interrupted" if isinstance(error, OutcomeUnknown) else "agent", message)
