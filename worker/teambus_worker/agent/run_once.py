"""Running a call at most once. Tools, workflows' steps, function agents and remote agents all run here.

That a call begins is stored before it does. So whoever meets the call again, in this turn after a crash or in a later
turn or a retry, finds either its result or that it was cut off.
"""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import anyio

from teambus_protocol.schema.calls import ANSWER, CodeCall
from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.nesting import report_progress
from teambus_protocol.schema.steps import ContextChange
from teambus_protocol.schema.text import encodable
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.agent.turn_context import TurnContext
from teambus_worker.tools.context import storable_changes
from teambus_worker.tools.hooks import HookedCall, Withheld, run_inside
from teambus_worker.tools.running import running

T = TypeVar("T")


@dataclass(frozen=True)
class Finished(Generic[T]):
    """The code ran to its end. That stays true whatever becomes of its value."""

    value: T
    context: ContextChange | None
    not_stored: str
    """Why a part of its change to the context, or a task that it meant to submit, is left out."""


@dataclass(frozen=True)
class ResultWithheld:
    """The code ran to its end, and then a hook raised."""

    context: ContextChange | None
    cause: str


@dataclass(frozen=True)
class Raised:
    error: ToolError


@dataclass(frozen=True)
class TimedOut:
    """Its time ran out, or it was stopped. It may yet take effect."""


@dataclass(frozen=True)
class CutOff:
    """It began earlier and never ended, and was not run again."""


async def run_once(
    active: ActiveTurn,
    call: CodeCall,
    context: TurnContext,
    fn: Callable[[], Awaitable[T]],
    *,
    idempotent: bool,
    timeout: float | None = None,
    stop: anyio.CancelScope | None = None,
    for_hooks: dict[str, Any] | None = None,
) -> Finished[T] | ResultWithheld | Raised | TimedOut | CutOff:
    """Runs `fn`, unless the call has begun before and is not idempotent. `context` is the one that `fn` was given.

    With `for_hooks`, the call's arguments, it runs inside the turn's hooks. `stop` can end it in place of
    a `timeout`. The caller ends the call by recording a step for it.
    """
    if active.cut_off(call.call_id) and not idempotent:
        return CutOff()
    await active.record_call_started(call)
    tool_call = None if call.call_id == ANSWER else ToolCall(call.call_id, call.name, call.arguments or {})
    if tool_call:
        active.progress.tool_started(tool_call)
    if active.hooks and for_hooks is not None:
        fn = functools.partial(run_inside, active.hooks, HookedCall(call.name, for_hooks), context, fn)
    outer_reporter = report_progress.set(context.progress)
    try:
        with stop or anyio.move_on_after(timeout), active.in_span(tool_call), running(call.name, timeout):
            value = await fn()
            change, not_stored = storable_changes(context.context_at_start, context.context)
            return Finished(value, change, not_stored or context.forgotten_submit())
    except Withheld as cause:
        change, _ = storable_changes(context.context_at_start, context.context)
        return ResultWithheld(change, encodable(f"A hook withheld it. {cause}"))
    except ToolError as error:
        return Raised(error)
    finally:
        report_progress.reset(outer_reporter)
        active.progress.tool_ended(call.call_id)
    return TimedOut()
