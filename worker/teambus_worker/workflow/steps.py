"""One step of a workflow: what identifies it, how plain code is run as one, and what its stored result gives."""

import functools
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import msgspec

from teambus_protocol.schema import step_results
from teambus_protocol.schema.errors import InvalidInput, MemberFailed, OutcomeUnknown, StepFailed, ToolError
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import ToolCall, ToolMessage
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.step_results import StepError
from teambus_protocol.schema.turns import WorkflowStep
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.tools.context import changes_to
from teambus_worker.tools.invoke import Raised, invoke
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
    """Returns once the result is stored."""
    running_step.set(name)
    started, before, change = time.time(), active.context, None
    if not code.idempotent:
        unknown = step_results.failed(call_id, name, StepError("unknown", str(OutcomeUnknown(name))))
        await active.begin([WorkflowStep(unknown, interrupted=True, started=started)])
    active.progress.tool_started(call := ToolCall(call_id, name))
    contexts = {key: active.tool_context(f"{active.turn.place} {call_id}", call) for key in _context_parameter(code.fn)}
    try:
        with active.in_span(call):
            value = await invoke(functools.partial(code.fn, *code.args, **contexts), users_own=True)
        result = step_results.done(call_id, name, check_json("step's value", {"value": value})["value"])
        for context in contexts.values():
            change = changes_to(before, context.context)
    except (ToolError, InvalidInput) as error:
        source = error.type_name if isinstance(error, Raised) else type(error).__name__
        result = step_results.failed(call_id, name, StepError("raised", str(error), source))
    usage = next((context.added_usage() for context in contexts.values()), None)
    await active.record(WorkflowStep(result, change, started=started, seconds=time.time() - started, usage=usage))
    return result


def value_of(result: ToolMessage) -> Any:
    """Or raises. The first run gets it from the stored form too, so that it cannot differ from a later one."""
    if not result.error:
        return msgspec.json.decode(result.content)
    error = step_results.error_in(result)
    if error.kind == "member":
        raise MemberFailed(result.name, error.source, Failure(error.code, error.message))
    raise (
        OutcomeUnknown(result.name) if error.kind == "unknown" else StepFailed(result.name, error.source, error.message)
    )


def _context_parameter(fn: Callable[..., Any]) -> list[str]:
    """The one that is annotated with `ToolContext`, if any is."""
    try:
        parameters = signature(fn).parameters.values()
    except (TypeError, ValueError):  # Some builtins have no signature.
        return []
    return [p.name for p in parameters if "ToolContext" in str(p.annotation)][:1]
