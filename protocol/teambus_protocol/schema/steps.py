"""The steps of a turn: each is a model's reply, or the ending of a call that ran code."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from teambus_protocol.schema import wording
from teambus_protocol.schema.earlier import Summary
from teambus_protocol.schema.merge import merged
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolMessage, Wire, unanswered
from teambus_protocol.schema.results import NO_USAGE, Failure, TaskWarning, Usage
from teambus_protocol.schema.sent import Sent


class ContextChange(Wire, frozen=True):
    changed: Json = {}
    removed: tuple[str, ...] = ()
    edited: Json = {}
    """For each changed value that was edited in place beside other calls, what it was before."""

    def applied_to(self, context: Json) -> Json:
        edits = {key: merged(base, context.get(key, base), self.changed[key]) for key, base in self.edited.items()}
        return {key: value for key, value in (context | self.changed | edits).items() if key not in self.removed}


class ModelStep(Wire, frozen=True, tag="model"):
    message: AssistantMessage
    usage: Usage = Usage()
    reasoning: str = ""
    rejected: Literal["empty", "unrouted", "invalid", "abandoned", "summary"] | None = None
    """Why the reply was not used. It then stays out of the conversation."""
    feedback: str = ""
    started: float = 0
    seconds: float = 0
    sent: Sent | None = None
    number: int = 0
    """Counts the steps of its turn that have an event, from 1. A cursor tells by it which of those have been seen."""


class SummaryStep(ModelStep, frozen=True, kw_only=True, tag="summary"):
    """A model call that adds earlier tasks to their summary. It is no reply in the conversation."""

    start: int
    covers: int
    """It was given the tasks from `start` up to this one."""
    room: int

    @property
    def has_failed(self) -> bool:
        return self.rejected == "summary" and bool(self.feedback)

    @property
    def summary(self) -> Summary | None:
        return Summary(self.message.content, self.covers) if self.rejected == "summary" and not self.feedback else None


class ToolStep(Wire, frozen=True, tag="tool"):
    message: ToolMessage
    context: ContextChange | None = None
    transfer: str | None = None
    """The name of the agent that the tool asked for."""
    interrupted: bool = False
    started: float = 0
    seconds: float = 0
    arguments: Json | None = None
    """What it was called with, if the call had waited or was cut off."""
    denied: bool = False
    abandoned: bool = False
    """It timed out, and may yet take effect."""
    usage: Usage | None = None
    not_stored: str = ""
    """The call ran to its end, and this is why its value or its change to the context could not be kept."""
    number: int = 0

    @property
    def outcome_is_unknown(self) -> bool:
        return self.interrupted or self.abandoned


class WorkflowStep(ToolStep, frozen=True, tag="workflow"):
    """An item of a workflow's history, as `step_results.py` describes. If it has `started`, it ran plain code."""

    warning: TaskWarning | None = None


class FunctionStep(Wire, frozen=True, tag="function"):
    """The one step of an agent that is plain code."""

    message: AssistantMessage
    context: ContextChange | None = None
    transfer: str | None = None
    error: Failure | None = None
    started: float = 0
    seconds: float = 0
    usage: Usage | None = None
    not_stored: str = ""
    """As for a tool. With an `error`, it tells a function whose answer was of no use from one that raised."""
    number: int = 0

    @property
    def has_run(self) -> bool:
        """Whether the function ran to its end, and so must never run again."""
        return self.error is None or bool(self.not_stored)


Step = ModelStep | SummaryStep | ToolStep | WorkflowStep | FunctionStep


class Spent(Wire, frozen=True):
    """What one model call used, or what a user's code said that it had."""

    agent_name: str
    model: str
    usage: Usage
    seconds: float


def spent_in(agent_name: str, steps: Sequence[Step]) -> Iterator[Spent]:
    for step in steps:
        if isinstance(step, ModelStep):
            yield Spent(agent_name, step.message.model, step.usage, step.seconds)
        elif step.usage:
            yield Spent(agent_name, "", step.usage, 0)


def usage_of(steps: Sequence[Step]) -> Usage:
    return sum((step.usage for step in steps if step.usage), NO_USAGE)


def not_made(step: Step, why: str) -> Step:
    """The step without the transfer that it asked for, if it did."""
    if isinstance(step, ToolStep) and step.transfer:
        message = replace(step.message, content=wording.not_transferred(why), transfer="not_made")
        return replace(step, transfer=None, message=message)
    return step


def limited_to(keys: Sequence[str], step: Step) -> Step:
    """The step without its changes to any other key of the context."""
    if isinstance(step, ModelStep) or not (change := step.context):
        return step
    changed, edited = ({key: side[key] for key in keys if key in side} for side in (change.changed, change.edited))
    return replace(step, context=ContextChange(changed, tuple(key for key in change.removed if key in keys), edited))


def in_call_order(steps: Sequence[Step], before: Sequence[Message]) -> tuple[Step, ...]:
    """Tools finish, and are journalled, in any order. Their results and their changes count in the order called."""
    position = {call.id: (-1, index) for index, call in enumerate(unanswered(before))}
    keyed: list[tuple[tuple[int, int], Step]] = []
    for number, step in enumerate(steps):
        if isinstance(step, ToolStep):
            keyed.append((position.get(step.message.call_id, (number, 0)), step))
        else:
            position.update((call.id, (number, index)) for index, call in enumerate(step.message.calls))
            keyed.append(((number, -1), step))
    return tuple(step for _, step in sorted(keyed, key=lambda pair: pair[0]))


def context_after(steps: Sequence[Step], context: Json) -> Json:
    for step in steps:
        if not isinstance(step, ModelStep) and step.context:
            context = step.context.applied_to(context)
    return context


def messages_of(steps: Sequence[Step]) -> tuple[Message, ...]:
    """What `steps` add to the conversation."""
    messages: list[Message] = []
    for step in steps:
        if isinstance(step, ToolStep) or (
            (step.message.content or step.message.calls) and not (isinstance(step, ModelStep) and step.rejected)
        ):
            messages.append(step.message)
    return tuple(messages)
