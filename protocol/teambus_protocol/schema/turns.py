"""What a coordinator and a worker say to each other: a turn, and its outcome."""

from typing import Any, Literal

from teambus_protocol.schema.calls import AnyWait, CodeCall, Delegation, OpenCall
from teambus_protocol.schema.earlier import EarlierTasks
from teambus_protocol.schema.messages import Excerpt, Json, Message, ToolSpec, Wire
from teambus_protocol.schema.options import NO_OPTIONS, TaskOptions
from teambus_protocol.schema.results import Failure
from teambus_protocol.schema.spending import Cap, UserCap
from teambus_protocol.schema.steps import ModelStep, Step
from teambus_protocol.schema.teams import Colleague


class TeamTool(Wire, frozen=True):
    """A tool that belongs to the team. It has no code: calling it shapes the turn's outcome."""

    spec: ToolSpec
    effect: Literal["transfer", "forward", "delegate", "collaborate", "brief", "inform"]
    members: tuple[Colleague, ...] = ()
    reply: str = ""


class RoutingHints(Wire, frozen=True):
    """What a router knows of a member, beyond its role."""

    examples: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    """The first line of each tool's description."""


class Turn(Wire, frozen=True, kw_only=True):
    """All that a worker needs for one stretch of work. It knows nothing else of the team."""

    team: str
    session_id: str
    session_key: str
    task_id: str
    record: int = 0
    """The sequence of the task's record, whose key seals the turn's journal."""
    number: int
    """Counts the session's turns, and is never reused."""
    seq: int
    """A position in the session's log at which this turn was open."""
    agent_name: str
    teams: tuple[str, ...] = ()
    """The names of the nested teams that it is in, outermost first."""
    thread: int = 0
    opening: tuple[Message, ...] = ()
    """How a member's conversation begins. In the log, that shares an entry with all the others of its fan-out."""
    history: tuple[Excerpt, ...] = ()
    """The rest of the conversation so far, by reference."""
    earlier: EarlierTasks | None = None
    """None if the agent is to be shown just that history."""
    results: tuple[Excerpt, ...] = ()
    """A workflow's history."""
    messages: tuple[Message, ...] = ()
    """What follows it and is in no log, such as a refused answer with the reason."""
    briefing: str = ""
    """What the team adds to the agent's instructions."""
    team_tools: tuple[TeamTool, ...] = ()
    transfer_targets: tuple[Colleague, ...] = ()
    former: tuple[str, ...] = ()
    """The ids of members that have left, which must not be taken for misspellings of those that remain."""
    calls: dict[str, OpenCall] = {}
    """The thread's open calls, by id: those that have waited, were cut off, or are a workflow's steps under way."""
    unanswered_calls_may_have_run: bool = False
    """Set only in a turn of format 2 that went on from a failed task, since that named no calls."""
    origin: str = ""
    """For a retry, the id of the first task. Idempotency keys come from that."""
    place: str = ""
    """Tells this thread of the task from the others, and is the same in a retry."""
    context: Json = {}
    options: TaskOptions = NO_OPTIONS
    routes: bool = False
    """This agent is the one that passes requests on."""
    routing_hints: dict[str, RoutingHints] = {}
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
    quotas: tuple[UserCap, ...] = ()
    hooks: tuple[str, ...] = ()
    """The names of the teams' hooks that its worker must have."""
    known_texts: tuple[str, ...] = ()
    """The digests of prompts that the session's log already holds."""
    attempts: int
    deadline: float
    coordinator: str = ""
    """The replica that has the session in its cache."""

    @property
    def needs_prices(self) -> bool:
        return any(cap.cost for cap in self.caps) or any(cap.quota.cost for cap in self.quotas)


class Answered(Wire, frozen=True, tag="answered"):
    content: str
    output: Any = None


class Transferred(Wire, frozen=True, tag="transferred"):
    to: Colleague


class Suspended(Wire, frozen=True, tag="suspended"):
    """The thread has calls that it cannot end by itself.

    An agent gets its next turn when all of them have ended, and a workflow as soon as any has.
    """

    calls: tuple[Delegation | AnyWait, ...] = ()
    """The new ones."""
    withdrawn: tuple[str, ...] = ()
    """The ids of earlier calls that a workflow's code has cancelled."""
    has_code_to_run: bool = False
    """A workflow has other branches that can go on, and needs another turn at once."""


class Failed(Wire, frozen=True, tag="failed"):
    error: Failure
    call: ModelStep | None = None
    """The model call that got no reply. It is no step, since a retry makes it again."""
    steps_after_failure: tuple[str, ...] = ()
    """The names of the steps that a workflow ran once it had begun to fail."""
    was_given_up: bool = False
    """The agent's own code has not ended, but cannot go on. So a workflow has yet to clean up."""


class Exhausted(Wire, frozen=True, tag="exhausted"):
    """A limit on spending allows no more."""

    thread: int
    """The one whose team has that limit."""
    cause: str
    code: Literal["limit", "quota"] = "limit"


class Stopped(Wire, frozen=True, tag="stopped"):
    """The turn's journal was closed or its allowance is spent. If the work is still wanted, a new turn goes on."""


class Halted(Wire, frozen=True, tag="halted"):
    """The turn was told to begin no more calls, and those under way have ended. The others are still to be made."""


Outcome = Answered | Transferred | Suspended | Failed | Exhausted | Stopped | Halted


class TaskRequest(Wire, frozen=True, kw_only=True):
    """A call's `ctx.submit`. The worker repeats it until a coordinator replies with a `TaskReply`."""

    key: str
    turn: int
    seq: int
    """These three are of the turn that the call is in."""
    task_id: str
    team: str
    session_id: str
    message: str
    value_type: str = ""
    """The name of the message's type, if that was not text."""
    start_at: float | None = None


class TaskReply(Wire, frozen=True):
    error_type: str = ""
    error: str = ""


class JournalEnd(Wire, frozen=True):
    """How far a turn's journal had got, as far as one worker knows."""

    seq: int
    checksum: int
    """Of the record at `seq`, since a stream that has lost its end uses the same sequences again."""
    claims: tuple[tuple[str, int], ...]
    """Each as its worker and its number."""


class Report(Wire, frozen=True, kw_only=True):
    """A turn's end. The worker holds on to the turn until a coordinator has stored this and acted on it."""

    key: str
    number: int
    seq: int = 0
    deadline: float | None = None
    """The turn's, which tells it from one that was given its number after the store was restored."""
    outcome: Outcome
    steps: tuple[Step, ...] = ()
    brief: str | None = None
    recoveries: int = 0
    recovered_at: float = 0
    cut_off: tuple[CodeCall, ...]
    """The calls that began in this turn, and of whose end nothing is stored."""
    has_lost_steps: bool = False
    """A part of the turn's journal is gone, so more may have run than is told here."""
    journal_end: JournalEnd | None = None
    turn_goes_on: bool = False
    """It only opens and withdraws a workflow's calls, while that workflow's plain steps still run."""

    def is_of(self, number: int, deadline: float) -> bool:
        return self.number == number and self.deadline in (None, deadline)
