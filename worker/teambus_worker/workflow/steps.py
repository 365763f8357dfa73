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
from teambus_protocol.schema.errors import InvalidInput, MemberFailed, OutcomeUnknown, StepFailed
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import ToolCall, ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.step_results import StepError
from teambus_protocol.schema.steps import WorkflowStep
from teambus_protocol.schema.values import as_json
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.run_once import Finished, Raised, ResultWithheld, TimedOut, run_once
from teambus_worker.tools.base import ToolContext, Unanswered
from teambus_worker.tools.invoke import UsersError, invoke
from teambus_worker.tools.layers import signature
from teambus_worker.workflow.shown import arguments_to_show
from teambus_worker.workflow.values import return_type_of, what_is_lost


class RunningStep(NamedTuple):
    name: str
    ctx: ToolContext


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
    running_step.set(RunningStep(name, context))
    bound = functools.partial(code.fn, *code.args, **dict.fromkeys(_context_parameter(code.fn), context))
    arguments = _arguments_by_name(code)
    call = CodeCall(call_id=call_id, name=name, is_step=True, arguments=arguments_to_show(arguments) or None)
    was_cut_off = active.cut_off(call_id) is not None
    ending = await run_once(
        active,
        call,
        context,
        functools.partial(invoke, bound, users_own=True),
        idempotent=code.idempotent,
        stop=scope,
        for_hooks=arguments if active.hooks else None,
    )
    match ending:
        case Finished():
            step = _finished(call, code, ending)
        case ResultWithheld(change, cause):
            lost = step_results.failed(call_id, name, StepError("not_stored", cause))
            step = WorkflowStep(lost, change, not_stored=cause)
        case Raised(raised) if code.idempotent or not isinstance(raised, Unanswered):
            source = raised.type_name if isinstance(raised, UsersError) else type(raised).__name__
            error = StepError("raised" if code.is_last_attempt else "retrying", str(raised), source)
            step = WorkflowStep(step_results.failed(call_id, name, error), interrupted=was_cut_off)
        case _:
            error = StepError("unknown", str(OutcomeUnknown(name)))
            if isinstance(ending, TimedOut) and code.idempotent:  # A retry may run it again.
                error = StepError("raised", "The workflow cancelled it.", "CancelledError")
            step = WorkflowStep(step_results.failed(call_id, name, error), interrupted=True)
    step = replace(step, arguments=call.arguments, usage=context.added_usage())
    await active.record(replace(step, started=started, seconds=time.time() - started))
    return isinstance(ending, Finished | ResultWithheld)


def _arguments_by_name(code: Code) -> dict[str, Any]:
    try:
        return dict(signature(code.fn).bind_partial(*code.args).arguments)
    except (TypeError, ValueError):  # It has no signature, or they do not fit it.
        return {"args": code.args}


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
