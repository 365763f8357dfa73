"""What went wrong in a task that may still end well."""

from collections.abc import Iterable, Iterator

from teambus.core.state import Task
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.calls import ANSWER, CodeCall
from teambus_protocol.schema.results import Failure, TaskWarning
from teambus_protocol.schema.steps import FunctionStep, ModelStep, Step, SummaryStep, ToolStep, WorkflowStep
from teambus_protocol.schema.text import one_line

KEPT_OF_EACH_CODE = 20
LOST_STEPS = TaskWarning("outcome_unknown", "The record of a turn is gone, so any of its calls may have taken effect.")
RESTORED = TaskWarning(
    "outcome_unknown",
    "The store was restored from a copy while this task waited. Its later calls may have run before.",
)
STEERED = Failure("interrupted", "It was stopped, because the user sent another message.")
"""How a member ends when a message joins its task. Nothing has gone wrong, so this is no warning."""


def added(warnings: tuple[TaskWarning, ...], new: Iterable[TaskWarning]) -> tuple[TaskWarning, ...]:
    for warning in new:
        if warning not in warnings and (warning == LOST_STEPS or _count(warnings, warning.code) < KEPT_OF_EACH_CODE):
            warnings += (warning,)
    return warnings


def _count(warnings: Iterable[TaskWarning], code: str) -> int:
    return sum(warning.code == code for warning in warnings)


def warnings_in(change: c.ThreadChange) -> Iterator[TaskWarning]:
    if isinstance(change, c.TurnEnded):
        yield from of_steps(change, change.steps)
        yield from _of_cut_off(change.cut_off, change.agent_name)
        if change.has_lost_steps:
            yield LOST_STEPS
    elif isinstance(change, c.MemberReturned) and (error := change.response.error) and error != STEERED:
        yield _failed(f"The member {change.response.agent_name}", error.message, change.guarded)


def of_calls_cut_off_earlier(task: Task) -> Iterator[TaskWarning]:
    """For a retry that ends before it has come to the calls that the failed task left unknown."""
    if task.origin and all(warning.code != "outcome_unknown" for warning in task.warnings):
        for thread in task.threads.values():
            calls = (call for call in thread.calls.values() if isinstance(call, CodeCall) and not call.step)
            yield from _of_cut_off(calls, thread.agent_id)


def of_steps(turn: c.TurnEnded, steps: Iterable[Step]) -> Iterator[TaskWarning]:
    """A person's denial is no failure, and nor is a slip in a call to one of the team's own tools."""
    for step in steps:
        if isinstance(step, SummaryStep):
            continue  # If one fails, the reply that goes without it says so.
        if isinstance(step, ModelStep):
            if step.message.cut_off and not step.rejected:
                yield TaskWarning("cut_off", f"A reply of {turn.agent_name} was cut off at its model's token limit.")
            if step.sent and step.sent.lacks_earlier_tasks:
                yield TaskWarning(
                    "history_dropped",
                    f"The model of {turn.agent_name} was not shown all of the earlier tasks, and had no summary of the "
                    "rest. Repeat what matters. `teambus inspect` shows what it was sent, and why a summary failed.",
                )
            for file in step.sent.unread if step.sent else ():
                what = (
                    "a file" if turn.guarded else file.label
                )  # Both name and cause may hold words unseen by the policy.
                yield TaskWarning(
                    "file_not_read",
                    f"The model of {turn.agent_name} did not get all of {what}."
                    + ("" if turn.guarded else f" {file.cause}"),
                )
        elif isinstance(step, FunctionStep):
            if step.not_stored:
                yield _not_stored(turn.agent_name, step.not_stored, turn.guarded)
        elif isinstance(step, WorkflowStep) and step.warning:
            yield step.warning
        elif step.started and not step.denied:
            yield from _of_call(step, turn)


def _of_cut_off(calls: Iterable[CodeCall], agent_name: str) -> Iterator[TaskWarning]:
    for call in calls:
        if call.call_id != ANSWER:
            yield _unknown(_named(call.name, agent_name, is_step=call.is_step))
        elif not call.presumed:
            yield _unknown(agent_name)


def _of_call(step: ToolStep, turn: c.TurnEnded) -> Iterator[TaskWarning]:
    is_step = isinstance(step, WorkflowStep)
    what = _named(step.message.name, turn.agent_name, is_step=is_step)
    if step.outcome_is_unknown:
        yield _unknown(what)
    elif step.not_stored:
        yield _not_stored(what, step.not_stored, turn.guarded)
    elif step.message.error and not is_step:
        yield _failed(what, step.message.content, turn.guarded)
    elif step.message.error and (error := step_results.error_in(step.message)).kind != "retrying":
        yield _failed(what, error.message, turn.guarded)


def _named(name: str, agent_name: str, *, is_step: bool) -> str:
    return f"The step {name!r}" if is_step else f"The tool {name} of {agent_name}"


def _not_stored(what: str, cause: str, guarded: bool) -> TaskWarning:
    return TaskWarning("not_stored", f"{what} ran, and not all that it gave could be kept.{_because(cause, guarded)}")


def _unknown(what: str) -> TaskWarning:
    return TaskWarning("outcome_unknown", f"{what} did not finish, and may or may not have taken effect.")


def _failed(what: str, cause: str, guarded: bool) -> TaskWarning:
    return TaskWarning("tool_failed", f"{what} failed.{_because(cause, guarded)}")


def _because(cause: str, guarded: bool) -> str:
    """Under an output policy the cause is left out, since the policy has not seen it."""
    return "" if guarded else f" {one_line(cause.removeprefix('Error: '), 300)}"
