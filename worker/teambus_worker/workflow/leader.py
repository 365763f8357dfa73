"""A workflow's function as the leader of its team."""

import asyncio
import contextlib
import functools
import inspect
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any

from teambus_protocol.schema import step_results
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_size
from teambus_protocol.schema.messages import AssistantMessage, current_request
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.steps import FunctionStep, WorkflowStep
from teambus_protocol.schema.teams import LEADER, AgentInfo
from teambus_protocol.schema.text import cut
from teambus_protocol.schema.turns import Answered, Failed, Outcome
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.base import DEFAULT_CONCURRENCY, LocalAgent, TakeTurn
from teambus_worker.agent.output import OutputType
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.options import needs_approval
from teambus_worker.tools.results import as_text
from teambus_worker.workflow.context import WorkflowContext, parsed_once
from teambus_worker.workflow.execution import Execution
from teambus_worker.workflow.failure import Failing, failure_of
from teambus_worker.workflow.loop import allow_open_files_for
from teambus_worker.workflow.run import Run, store_notes
from teambus_worker.workflow.values import message_type_of
from teambus_worker.workflow.waiting import MOST_KEPT, WaitingFunctions

WorkflowFunction = Callable[[Any, WorkflowContext], Awaitable[Any]]


class WorkflowLeader(LocalAgent):
    def __init__(self, fn: WorkflowFunction, output_types: Mapping[str, Any]) -> None:
        """`output_types` are the members', by id."""
        super().__init__(LEADER, None, (), None, DEFAULT_CONCURRENCY)
        self.fn, self._output_types = fn, output_types
        try:
            signature_of(fn).bind("message", "ctx")
            is_async = inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
        except (TypeError, ValueError):
            is_async = False
        if not is_async:
            raise InvalidInput(f"A Workflow needs an `async def fn(message, ctx)`, not {fn!r}.")
        if needs_approval(fn):
            raise InvalidInput(
                "The workflow's function needs approval, or holds one that does. Give that to an Agent as a tool."
            )
        self._message_type = message_type_of(fn)
        self._reader_of_messages()

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[tuple[AgentInfo, TakeTurn]]:
        allow_open_files_for(self.concurrency + MOST_KEPT)
        with self.open_workflow() as workflow:
            yield self.info(), workflow.take_turn

    @contextlib.contextmanager
    def open_workflow(self) -> Iterator["OpenWorkflow"]:
        output_types = {id: OutputType(annotation) for id, annotation in self._output_types.items()}
        with contextlib.closing(WaitingFunctions()) as waiting:
            yield OpenWorkflow(self.fn, self._reader_of_messages(), output_types, waiting)

    def _reader_of_messages(self) -> OutputType | None:
        if self._message_type is None:
            return None
        return OutputType(self._message_type, "the type of a workflow's message")


class OpenWorkflow:
    def __init__(
        self,
        fn: WorkflowFunction,
        message_type: OutputType | None,
        output_types: Mapping[str, OutputType],
        waiting: WaitingFunctions,
    ) -> None:
        self._fn = fn
        self._message_type = message_type
        self._output_types = output_types
        self._waiting = waiting

    async def take_turn(self, active: ActiveTurn) -> Outcome:
        if active.steps and isinstance(active.steps[-1], FunctionStep):
            return Answered(active.steps[-1].message.content)
        started = time.time()
        execution = await self._waiting.take(active)
        try:
            if execution.main is None:
                self.start(execution, active)
            suspended = await Run(active, execution).until_stopped()
            if suspended is None:
                return await outcome_of(execution, active, started)
            _add_notes(execution, active)
            self._waiting.keep(active, execution)
            return suspended
        finally:
            if execution.active is active:
                execution.active = None
                execution.loop.drop()

    def start(self, execution: Execution, active: ActiveTurn) -> None:
        context = WorkflowContext(execution, active.turn, self._output_types)
        execution.start(functools.partial(self._answer, execution, current_request(active.history), context))

    async def _answer(self, execution: Execution, text: str, context: WorkflowContext) -> str | BaseException:
        """Returns the function's answer or its exception. A `SystemExit` that left a task would stop the loop."""
        try:
            value = await self._fn(self._message_in(execution, text), context)
            answer = "" if value is None else as_text(value)
            check_size("answer", len(answer.encode()))
        except GeneratorExit:
            raise
        except BaseException as error:
            return error
        return answer if answer.strip() else "Done."

    def _message_in(self, execution: Execution, text: str) -> Any:
        if self._message_type is None:
            return text
        try:
            return parsed_once(execution, "message", self._message_type, text)
        except ValueError as error:
            raise InvalidInput(
                f"Its message does not have the type of its first parameter, so no step was run: {error}. "
                "Send a value of that type, or its JSON."
            ) from None


async def outcome_of(execution: Execution, active: ActiveTurn, started: float) -> Outcome:
    """Returns the outcome of a function that has ended."""
    if misuse := execution.loop.misuse:
        has_had_effects = any(each.has_effect and execution.has_begun(each) for each in execution.requests)
        if has_had_effects and not (execution.must_be_cancelled or execution.is_cancelled):
            execution.warn("not_run", "The workflow was stopped at a mistake in its code, and ran no clean-up.")
        _add_notes(execution, active)
        return Failed(Failure("agent", f"The workflow failed. {misuse}"), was_given_up=execution.must_be_cancelled)
    if left_out := ", ".join(map(repr, dict.fromkeys(execution.left_out()))):
        execution.warn("code_changed", f"The workflow's code has left out steps that had run: {cut(left_out, 300)}.")
    assert execution.main
    answer = execution.main.result()
    if execution.is_cancelled and isinstance(answer, str | asyncio.CancelledError):
        await store_notes(active, execution)
        return Answered("")
    if isinstance(answer, BaseException):
        _add_notes(execution, active)
        failing = Failing(execution, answer)
        for item in () if execution.is_cancelled else failing.to_take_back():
            active.add(WorkflowStep(step_results.forgotten(item)))
        return Failed(failure_of(answer), steps_after_failure=failing.steps_after())
    await store_notes(active, execution)
    active.progress.write(answer)
    message = AssistantMessage(answer, agent_name=active.turn.agent_name)
    await active.record(FunctionStep(message, started=started, seconds=time.time() - started))
    return Answered(answer)


def _add_notes(execution: Execution, active: ActiveTurn) -> None:
    """Adds the last notes to a turn that does not end in an answer. They are stored together with its outcome."""
    for note in execution.notes.unstored.values():
        active.add(note)
        execution.add(note.message)
    execution.notes.unstored.clear()
