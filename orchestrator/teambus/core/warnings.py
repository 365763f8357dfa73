"""What went wrong in a task that may still end well."""

from collections.abc import Iterable, Iterator

from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.results import TaskWarning
from teambus_protocol.schema.text import one_line
from teambus_protocol.schema.turns import ModelStep, Step, ToolStep, WorkflowStep
from teambus_protocol.schema.wording import CUT_OFF

KEPT_OF_EACH_CODE = 20


def added(warnings: tuple[TaskWarning, ...], new: Iterable[TaskWarning]) -> tuple[TaskWarning, ...]:
    for warning in new:
        if warning not in warnings and sum(each.code == warning.code for each in warnings) < KEPT_OF_EACH_CODE:
            warnings += (warning,)
    return warnings


def warnings_in(change: c.ThreadChange) -> Iterator[TaskWarning]:
    if isinstance(change, c.TurnEnded):
        yield from of_steps(change, change.steps)
        yield from (_unknown(f"The tool {call.name} of {change.agent_name}") for call in change.cut_off)
    elif isinstance(change, c.MemberReturned) and (error := change.response.error):
        yield _failed(f"The member {change.response.agent_name}", error.message, change.guarded)


def of_steps(turn: c.TurnEnded, steps: Iterable[Step]) -> Iterator[TaskWarning]:
    """A person's denial is no failure, and nor is a slip in a call to one of the team's own tools."""
    for step in steps:
        if isinstance(step, ToolStep) and step.message.error and step.started and not step.denied:
            what, cause = f"The tool {step.message.name} of {turn.agent_name}", step.message.content
            if isinstance(step, WorkflowStep):
                what, cause = f"The step {step.message.name!r}", step_results.error_in(step.message).message
            yield _unknown(what) if step.interrupted or step.abandoned else _failed(what, cause, turn.guarded)
        elif isinstance(step, ModelStep) and not step.rejected and step.message.content.endswith(CUT_OFF):
            yield TaskWarning("cut_off", f"A reply of {turn.agent_name} was cut off at its model's token limit.")


def _unknown(what: str) -> TaskWarning:
    return TaskWarning("outcome_unknown", f"{what} did not finish, and may or may not have taken effect.")


def _failed(what: str, cause: str, guarded: bool) -> TaskWarning:
    """Under an output policy the cause is left out, since the policy has not seen it."""
    because = "" if guarded else f" {one_line(cause.removeprefix('Error: '), 300)}"
    return TaskWarning("tool_failed", f"{what} failed.{because}")
