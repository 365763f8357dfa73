"""The stored format of a session's log: one entry for each decision, holding the changes that it made."""

from typing import ClassVar, Literal

from msgspec import Raw, Struct

from teambus_protocol.schema.commands import Begin, Interaction, Priority, Submit
from teambus_protocol.schema.messages import Excerpt, Json, Message, ToolCall, ToolMessage, Wire
from teambus_protocol.schema.results import MemberResponse, Result, TaskWarning, TransferRecord
from teambus_protocol.schema.teams import Member, Path
from teambus_protocol.schema.turns import ModelStep, Step, Verdict, messages_of


class Approval(Struct, frozen=True, kw_only=True):
    """A tool call that waits for a person's decision."""

    id: str
    team: str
    session_id: str
    task_id: str
    agent_name: str
    tool: str
    arguments: Json
    call_id: str
    requested_at: float
    expires_at: float | None = None


class Question(Struct, frozen=True, kw_only=True):
    """A question that waits for a person's answer."""

    id: str
    team: str
    session_id: str
    task_id: str
    agent_name: str
    text: str
    asked_at: float


class Wait(Wire, frozen=True):
    """A thread stands still on this until a command names its id, or until its time."""

    id: str
    call_id: str
    approval: Approval | None = None
    until: float | None = None
    question: Question | None = None
    sleep: str = ""
    """The step's name, if it waits for nothing but its time."""
    parameters: Json = {}


class Assignment(Wire, frozen=True, kw_only=True):
    """What a thread of a task is for. A task has one thread, and one more for each open delegation."""

    part: Literal["team", "member", "reasoner"] = "team"
    """Whether the thread runs the team at `path`, or is one agent of it working alone."""
    path: Path = ()
    parent: int | None = None
    call_id: str = ""
    member_id: str = ""
    label: str = ""
    request: str = ""
    final: bool = False
    """Its answer is the task's answer."""
    typed_by: Path | None = None
    """The team whose `output_type` its answer must have."""


class OpenTurn(Wire, frozen=True, kw_only=True):
    number: int
    agent_id: str
    agent_name: str
    queue: str
    allowance: int
    opened: float
    deadline: float
    context_keys: tuple[str, ...] | None = None


class TaskChange(Wire, frozen=True):
    task_id: str


class _InTeams(TaskChange, frozen=True, kw_only=True):
    teams: tuple[str, ...] = ()
    """The names of the nested teams that it happened in, outermost first."""


class ThreadChange(_InTeams, frozen=True):
    thread: int


class TaskAccepted(Wire, frozen=True, tag="task_accepted"):
    task: Submit


class TaskHeld(TaskChange, frozen=True, tag="task_held"):
    """It is the session's next task, and the team has no room to start it."""

    priority: Priority


class TaskStarted(TaskChange, frozen=True, tag="task_started"):
    assignment: Assignment
    at: float
    deadline: float
    keep: int
    """How many messages of history to carry into the next task."""
    guarded: bool = False
    """An output policy applies: clients see no text of this task but its result."""


class TaskFinished(Wire, frozen=True, tag="task_finished"):
    result: Result


class ClockSet(TaskChange, frozen=True, tag="clock_set"):
    deadline: float
    paused_at: float | None = None


class TurnOpened(ThreadChange, frozen=True, tag="turn_opened"):
    turn: OpenTurn


class TurnEnded(ThreadChange, frozen=True, tag="turn_ended"):
    number: int
    agent_name: str
    steps: tuple[Step, ...] = ()
    recoveries: int = 0
    guarded: bool = False
    interrupted: bool = False
    recovered_at: float = 0
    cut_off: tuple[ToolCall, ...] = ()
    """Tool calls that may have been running when the turn was stopped."""
    failed_call: ModelStep | None = None


class MessagesAdded(ThreadChange, frozen=True, tag="messages_added"):
    """The coordinator's own part in a conversation: results of delegations, and the like."""

    messages: tuple[Message, ...]


class AnswerRefused(ThreadChange, frozen=True, tag="answer_refused"):
    """The thread's last message is withdrawn. With `feedback`, the agent is shown it once more and tries again."""

    feedback: str = ""


class TransferMade(ThreadChange, frozen=True, tag="transfer_made"):
    from_agent: str
    to_agent: str
    to_id: str


class ThreadOpened(ThreadChange, frozen=True, tag="thread_opened"):
    assignment: Assignment
    from_agent: str
    agent_id: str
    messages: tuple[Message, ...]
    guarded: bool = False


class MemberReturned(ThreadChange, frozen=True, tag="member_returned"):
    response: MemberResponse
    interaction: Interaction | None = None
    guarded: bool = False


class Reasoned(ThreadChange, frozen=True, tag="reasoned"):
    agent_name: str
    content: str
    done: bool
    guarded: bool = False


class BriefSet(TaskChange, frozen=True, tag="brief_set"):
    path: Path
    brief: str


class WaitBegan(ThreadChange, frozen=True, tag="wait_began"):
    wait: Wait


class WaitEnded(ThreadChange, frozen=True, tag="wait_ended"):
    wait: Wait
    verdict: Verdict


class StepsBegun(ThreadChange, frozen=True, tag="steps_begun"):
    """A workflow now has these steps with members or in waits."""

    names: dict[str, str]
    """By call id."""
    blocked: bool


class StepEnded(ThreadChange, frozen=True, tag="step_ended"):
    result: ToolMessage


class Returned(Wire, frozen=True):
    thread: int
    call_id: str
    response: MemberResponse


class TaskResumed(TaskChange, frozen=True, tag="task_resumed"):
    """The task that has just started goes on from a failed one, and takes its place in the history."""

    failed_request: Excerpt
    transfers: tuple[TransferRecord, ...] = ()
    responses: tuple[Returned, ...] = ()
    warnings: tuple[TaskWarning, ...] = ()


class ThreadRestored(ThreadChange, frozen=True, tag="thread_restored"):
    """A thread of the failed task, as it was before the failure. The fields are those of `Thread`."""

    assignment: Assignment
    agent_id: str
    messages: tuple[Message, ...]
    """For thread 0, those after the request."""
    turns_taken: int = 0
    verdicts: dict[str, Verdict] = {}
    returned: tuple[Returned, ...] = ()
    thoughts: tuple[str, ...] = ()
    planned: bool = False
    results: tuple[Excerpt, ...] = ()
    under_way: dict[str, str] = {}
    interrupted: bool = False


class AgentChanged(Wire, frozen=True, tag="agent_changed"):
    """The active agent and the stack change together, and not by an agent's choice."""

    stack: tuple[str, ...]
    from_agent: str
    to_agent: str
    reason: Literal["switch", "back", "fallback", "retry"]
    task_id: str | None = None


class AgentRepointed(Wire, frozen=True, tag="agent_repointed"):
    member_id: str
    agent_name: str
    target: Member


class Emitted(Wire, frozen=True, tag="emitted"):
    content: str
    agent_name: str


class OutputCancelled(Wire, frozen=True, tag="output_cancelled"):
    """`cancel_output` found no task. It still releases whoever waits."""


class BanSet(Wire, frozen=True, tag="ban_set"):
    banned: bool


class SessionBegun(Wire, frozen=True, tag="session_begun"):
    past: Begin


class SessionDeleted(Wire, frozen=True, tag="session_deleted"):
    pass


class Refused(Wire, frozen=True, tag="refused"):
    """A command changed nothing, and this is what its sender is told."""

    message: str
    not_found: bool = False


_OfTasks = TaskAccepted | TaskHeld | TaskStarted | TaskResumed | TaskFinished | ClockSet | BriefSet
_OfTurns = TurnOpened | TurnEnded | MessagesAdded | AnswerRefused | TransferMade
_OfThreads = ThreadOpened | ThreadRestored | MemberReturned | Reasoned | WaitBegan | WaitEnded | StepsBegun | StepEnded
_OfSessions = AgentChanged | AgentRepointed | Emitted | OutputCancelled | BanSet | SessionBegun | SessionDeleted
Change = _OfTasks | _OfTurns | _OfThreads | _OfSessions | Refused


def messages_in(change: Change | ThreadChange) -> tuple[Message, ...]:
    """The messages that are stored in this change, and in no other place that lasts."""
    match change:
        case TaskAccepted(task):
            return (task.request,)
        case TurnEnded(steps=steps):
            return messages_of(steps)
        case MessagesAdded(messages=messages) | ThreadOpened(messages=messages) | ThreadRestored(messages=messages):
            return messages
        case StepEnded(result=result):
            return (result,)
        case SessionBegun(past):
            return past.memory.history
    return ()


NO_SNAPSHOT = Raw()
"""Left out of the JSON, which only this very object is."""


class Entry(Wire, frozen=True, kw_only=True):
    format_needed: ClassVar[int] = 2
    team: str
    session_id: str
    at: float
    writer: str
    previous: int = 0
    """The sequence of the entry before, by which a live reader knows that it missed none."""
    admitted: int = 0
    """The inbox sequence of the command that this entry answers."""
    changes: tuple[Change, ...] = ()
    snapshot: Raw = NO_SNAPSHOT
    """The session's state before this entry. Loading starts from the latest."""
    base: int = 0
    """The sequence of the latest earlier entry with a snapshot."""
