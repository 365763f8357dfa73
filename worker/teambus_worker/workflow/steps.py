"""One step of a workflow: what identifies it, how plain code is run as one, and what its stored result gives."""

import functools
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.errors import InvalidInput, MemberFailed, OutcomeUnknown, StepFailed, ToolError
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Json, ToolCall, ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.step_results import StepError
from teambus_protocol.schema.steps import WorkflowStep
from teambus_protocol.schema.values import as_json
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.run_once import Finished, Raised, run_once
from teambus_worker.tools.invoke import UsersError, invoke
from teambus_worker.tools.layers import signature
from teambus_worker.workflow.values import return_type_of, what_is_lost


class RunningStep(NamedTuple):
    name: str
    context: Json


running_step = ContextVar[RunningStep | None]("running_step", default=None)


@dataclass(frozen=True)
class Code:
    """One attempt at a plain step."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    idempotent: bool
    first_attempt_id: str
    """The idempotency key comes from this."""
    is_last_attempt: bool


class _Stopped(ToolError):
    """The function had cancelled the step, and it did not end within its grace."""


def call_id_of(name: str, kind: str, arguments: tuple[Any, ...]) -> str:
    """An argument that JSON cannot hold, such as a connection, counts only by its type."""

    def stand_in(value: Any) -> Any:
        return value.model_dump(mode="json") if hasattr(value, "model_dump") else type(value).__qualname__

    def text_of(value: Any) -> str:
        try:
            return msgspec.json.encode(value, enc_hook=stand_in, order="deterministic").decode()
        except (TypeError, ValueError, RecursionError, OverflowError):
            return type(value).__qualname__

    return digest(name, kind, *map(text_of, arguments), length=16)


async def run_step(active: ActiveTurn, call_id: str, name: str, code: Code, scope: anyio.CancelScope) -> bool:
    """Runs plain code as a step, stores its result, and says whether it ran to its end. `scope` can stop the code."""
    started = time.time()
    context = active.tool_context(f"{active.turn.place} {code.first_attempt_id}", ToolCall(call_id, name))
    running_step.set(RunningStep(name, context.context))
    bound = functools.partial(code.fn, *code.args, **dict.fromkeys(_context_parameter(code.fn), context))

    async def unless_stopped() -> Any:
        with scope:
            return await invoke(bound, users_own=True)
        raise _Stopped("The workflow cancelled it.")

    call = CodeCall(call_id=call_id, name=name, is_step=True)
    was_cut_off = active.cut_off(call_id) is not None
    ending = await run_once(active, call, context, unless_stopped, idempotent=code.idempotent)
    if isinstance(ending, Finished):
        step = _finished(call, code, ending)
    elif isinstance(ending, Raised) and not isinstance(ending.error, _Stopped):
        source = ending.error.type_name if isinstance(ending.error, UsersError) else type(ending.error).__name__
        error = StepError("raised" if code.is_last_attempt else "retrying", str(ending.error), source)
        step = WorkflowStep(step_results.failed(call_id, name, error), interrupted=was_cut_off)
    else:
        error = StepError("unknown", str(OutcomeUnknown(name)))
        if isinstance(ending, Raised) and code.idempotent:  # A retry may run it again.
            error = StepError("raised", str(ending.error), "CancelledError")
        step = WorkflowStep(step_results.failed(call_id, name, error), interrupted=True)
    await active.record(replace(step, started=started, seconds=time.time() - started, usage=context.added_usage()))
    return isinstance(ending, Finished)


def _finished(call: CodeCall, code: Code, ending: Finished[Any]) -> WorkflowStep:
    try:
        value = as_json("step's value", ending.value)
    except InvalidInput as problem:
        result = step_results.failed(call.call_id, call.name, StepError("not_stored", str(problem)))
        return WorkflowStep(result, ending.context, not_stored=str(problem))
    not_stored = ending.not_stored or what_is_lost(ending.value, value, return_type_of(code.fn))
    return WorkflowStep(step_results.done(call.call_id, call.name, value), ending.context, not_stored=not_stored)


def value_of(result: ToolMessage) -> Any:
    """Returns a step's value, or raises its failure.

    The first run gets it from the stored form too, so that it cannot differ from a later one.
    """
    if not result.error:
        return msgspec.json.decode(result.content)
    error = step_results.error_in(result)
    if error.kind == "member":
        raise MemberFailed(result.name, error.source, Failure(error.code, error.message))
    if error.kind == "raised":
        raise StepFailed(result.name, error.source, error.message)
    raise OutcomeUnknown(result.name)


def _context_parameter(fn: Callable[..., Any]) -> list[str]:
    """The one that is annotated with `ToolContext`, if any is."""
    try:
        parameters = signature(fn).parameters.values()
    except (TypeError, ValueError):  # Some builtins have no signature.
        return []
    return [p.name for p in parameters if "ToolContext" in str(p.annotation)][:1]
