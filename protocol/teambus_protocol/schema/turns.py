"""What a coordinator and a worker say to each other: a turn, its steps and its outcome."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from msgspec.structs import replace

from teambus_protocol.schema import wording
from teambus_protocol.schema.merge import merged
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Excerpt,
    Json,
    Message,
    ToolCall,
    ToolMessage,
    ToolSpec,
    Wire,
    unanswered,
)
from teambus_protocol.schema.results import NO_USAGE, Failure, Usage
from teambus_protocol.schema.sent import Sent
from teambus_protocol.schema.spending import Cap


class Colleague(Wire, frozen=True):
    id: str
    name: str
    role: str = ""
    service_id: str | None = None


class TeamTool(Wire, frozen=True):
    """A tool that belongs to the team. It has no code: calling it shapes the turn's outcome."""

    spec: ToolSpec
    effect: Literal["transfer", "forward", "delegate", "collaborate", "brief", "inform"]
    members: tuple[Colleague, ...] = ()
    reply: str = ""


class Remit(Wire, frozen=True):
    """What a router knows of a member, beyond its role."""

    examples: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """The first line of each tool's description."""


class Verdict(Wire, frozen=True):
    """How a wait ended: by a person's decision or answer, or because its time ran out."""

    approved: bool
    reason: str = ""
    expired: bool = False
    by: str | None = None
    arguments: Json | None = None
    """These replace the model's."""
    answer: str | None = None
    key: str = ""
    """The idempotency key of the request that brought the answer."""
    withdrawn: bool = False
    """Nobody waits for it any more."""


class Turn(Wire, frozen=True, kw_only=True):
    """All that a worker needs for one stretch of work. It knows nothing else of the team."""

    format_needed: ClassVar[int] = 2
    team: str
    session_id: str
    session_key: str
    task_id: str
    number: int
    """Counts the session's turns, and is never reused."""
    seq: int
    """A position in the session's log at which this turn was open."""
    agent_name: str
    teams: tuple[str, ...] = ()
    """The names of the nested teams that it is in, outermost first."""
    history: tuple[Excerpt, ...] = ()
    """The conversation so far, by reference."""
    messages: tuple[Message, ...] = ()
    """What follows it and is in no log, such as a refused answer with the reason."""
    briefing: str = ""
    """What the team adds to the agent's instructions."""
    team_tools: tuple[TeamTool, ...] = ()
    transfer_targets: tuple[Colleague, ...] = ()
    former: tuple[str, ...] = ()
    """The ids of members that have left, which must not be taken for misspellings of those that remain."""
    verdicts: dict[str, Verdict] = {}
    """By call id, for the calls at the end of the conversation that have waited."""
    under_way: dict[str, str] = {}
    """A workflow's steps that members or waits are busy with: their names, by call id."""
    interrupted: bool = False
    """It goes on from a failed task, in which whatever comes next may have been under way."""
    origin: str = ""
    """For a retry, the id of the first task. Idempotency keys come from that."""
    place: str = ""
    """Tells this thread of the task from the others, and is the same in a retry."""
    context: Json = {}
    params: Json = {}
    routes: bool = False
    """This agent is the one that passes requests on."""
    remits: dict[str, Remit] = {}
    """By member id, if it routes."""
    must_route: bool = False
    streams: bool = True
    guarded: bool = False
    """An output policy applies, so clients are shown none of its text."""
    final: bool = False
    """An answer in this turn is the task's answer."""
    calls_made: int = 0
    has_called: bool = False
    """The agent has already made a model call in this task."""
    repeats: int | None = None
    allowance: int
    """How many model calls the turn may make."""
    caps: tuple[Cap, ...] = ()
    known_texts: tuple[str, ...] = ()
    """The digests of prompts that the session's log already holds."""
    attempts: int
    deadline: float
    coordinator: str = ""
    """The replica that has the session in its cache."""
    trace: str = ""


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
    rejected: Literal["empty", "unrouted", "invalid"] | None = None
    """Why the reply was not used. It then stays out of the conversation."""
    feedback: str = ""
    started: float = 0
    seconds: float = 0
    sent: Sent | None = None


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


class WorkflowStep(ToolStep, frozen=True, tag="workflow"):
    """Plain code that a workflow ran. Its message is as `step_results.py` describes."""


class FunctionStep(Wire, frozen=True, tag="function"):
    """The one step of an agent that is plain code."""

    message: AssistantMessage
    context: ContextChange | None = None
    transfer: str | None = None
    error: Failure | None = None
    started: float = 0
    seconds: float = 0
    usage: Usage | None = None


Step = ModelStep | ToolStep | WorkflowStep | FunctionStep


def usage_of(steps: Sequence[Step]) -> Usage:
    return sum((step.usage for step in steps if step.usage), NO_USAGE)


def not_made(step: Step, why: str) -> Step:
    """The step without the transfer that it asked for, if it did."""
    if isinstance(step, ToolStep) and step.transfer:
        return replace(step, transfer=None, message=replace(step.message, content=wording.not_transferred(why)))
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
    for at, step in enumerate(steps):
        if isinstance(step, ToolStep):
            keyed.append((position.get(step.message.call_id, (at, 0)), step))
        else:
            position.update((call.id, (at, index)) for index, call in enumerate(step.message.calls))
            keyed.append(((at, -1), step))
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


class Answered(Wire, frozen=True, tag="answered"):
    content: str
    output: Any = None


class Transferred(Wire, frozen=True, tag="transferred"):
    to: Colleague


class Delegation(Wire, frozen=True):
    call_id: str
    members: tuple[Colleague, ...]
    request: str


class Delegated(Wire, frozen=True, tag="delegated"):
    delegations: tuple[Delegation, ...]


class Awaited(Wire, frozen=True):
    """What a call must wait for."""

    kind: Literal["approval", "question", "sleep"]
    call: ToolCall
    seconds: float | None = None
    question: str = ""
    parameters: Json = {}
    """The tool's schema, which arguments that an approver changes must fit."""


class Waiting(Wire, frozen=True, tag="waiting"):
    waits: tuple[Awaited, ...]


class Suspended(Wire, frozen=True, tag="suspended"):
    """A workflow has new work for members or new waits, and gets another turn as soon as any of them ends."""

    begun: dict[str, str] = {}
    """The names of those steps, by call id."""
    delegations: tuple[Delegation, ...] = ()
    waits: tuple[Awaited, ...] = ()
    withdrawn: tuple[str, ...] = ()
    """The call ids of earlier steps that its code has cancelled."""
    blocked: bool = True
    """If not, it has code to run meanwhile, and needs another turn at once."""


class Failed(Wire, frozen=True, tag="failed"):
    error: Failure
    call: ModelStep | None = None
    """The model call that got no reply. It is no step, since a retry makes it again."""


class Exhausted(Wire, frozen=True, tag="exhausted"):
    """A limit on spending allows no more."""

    thread: int
    """The one whose team has that limit."""
    cause: str


class Stopped(Wire, frozen=True, tag="stopped"):
    """The turn's journal was closed or its allowance is spent. If the work is still wanted, a new turn goes on."""


Outcome = Answered | Transferred | Delegated | Waiting | Suspended | Failed | Exhausted | Stopped


class Report(Wire, frozen=True, kw_only=True):
    """A turn's end. The worker holds on to the turn until a coordinator has stored this and acted on it."""

    format_needed: ClassVar[int] = 2
    key: str
    number: int
    seq: int = 0
    outcome: Outcome
    steps: tuple[Step, ...] = ()
    brief: str | None = None
    recoveries: int = 0
    recovered_at: float = 0
    interrupted: bool = False
    """The turn ended while a worker had it, so whatever follows its steps may have been under way."""
