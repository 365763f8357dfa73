"""One step of a workflow: what identifies it, how plain code is run as one, and what its stored result gives."""

import functools
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from teambus_protocol.schema import step_results
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.errors import InvalidInput, MemberFailed, OutcomeUnknown, StepFailed
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import ToolCall, ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.step_results import StepError
from teambus_protocol.schema.steps import WorkflowStep
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.run_once import Finished, Raised, run_once
from teambus_worker.tools.invoke import UsersError, invoke
from teambus_worker.tools.layers import signature

running_step = ContextVar("running_step", default="")


@dataclass(frozen=True)
class Code:
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    idempotent: bool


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


async def run_step(active: ActiveTurn, call_id: str, name: str, code: Code) -> ToolMessage:
    """Runs plain code as a step, and returns its result once that is stored."""
    running_step.set(name)
    started, context = time.time(), active.tool_context(f"{active.turn.place} {call_id}", ToolCall(call_id, name))
    bound = functools.partial(code.fn, *code.args, **dict.fromkeys(_context_parameter(code.fn), context))
    call = CodeCall(call_id=call_id, name=name, is_step=True)
    was_cut_off = active.cut_off(call_id) is not None
    ending = await run_once(
        active, call, context, functools.partial(invoke, bound, users_own=True), idempotent=code.idempotent
    )
    if isinstance(ending, Finished):
        step = _finished(call, ending)
    elif isinstance(ending, Raised):
        source = ending.error.type_name if isinstance(ending.error, UsersError) else type(ending.error).__name__
        step = WorkflowStep(step_results.failed(call_id, name, StepError("raised", str(ending.error), source)))
        step = replace(step, interrupted=was_cut_off)
    else:
        unknown = StepError("unknown", str(OutcomeUnknown(name)))
        step = WorkflowStep(step_results.failed(call_id, name, unknown), interrupted=True)
    await active.record(replace(step, started=started, seconds=time.time() - started, usage=context.added_usage()))
    return step.message


def _finished(call: CodeCall, ending: Finished[Any]) -> WorkflowStep:
    try:
        value = check_json("step's value", {"value": ending.value})["value"]
    except InvalidInput as problem:
        result = step_results.failed(call.call_id, call.name, StepError("not_stored", str(problem)))
        return WorkflowStep(result, ending.context, not_stored=str(problem))
    return WorkflowStep(step_results.done(call.call_id, call.name, value), ending.context, not_stored=ending.not_stored)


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
