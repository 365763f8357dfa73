"""The stored format of a session's log: one entry for each decision, holding the changes that it made."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Raw

from teambus_protocol.schema.calls import AnyWait, CodeCall, OpenCall, QuestionWait, Returned, Verdict
from teambus_protocol.schema.commands import Begin, Interaction, Signal, Submit
from teambus_protocol.schema.earlier import Archive
from teambus_protocol.schema.messages import Excerpt, Message, ToolMessage, UserMessage, Wire
from teambus_protocol.schema.options import Priority
from teambus_protocol.schema.results import Failure, MemberResponse, Result, Status, TaskWarning, TransferRecord
from teambus_protocol.schema.steps import ModelStep, Spent, Step, messages_of
from teambus_protocol.schema.teams import Member, Path
from teambus_protocol.schema.users import with_user


class Assignment(Wire, frozen=True, kw_only=True):
    """What a thread of a task is for. A task has one thread, and one more for each open delegation."""

    part: Literal["team", "member", "reasoner"] = "team"
    """Whether the thread runs the team at `path`, or is one agent of it working alone."""
    path: Path = ()
    parent: int | None = None
    call_id: str = ""
    step: str = ""
    """The name of that call, if it is a workflow's step."""
    member_id: str = ""
    label: str = ""
    conversation: str = ""
    """Members remember only what was said in the same one. Empty is the session's; see `core/conversations.py`."""
    final: bool = False
    """Its answer is the task's answer."""
    typed_by: Path | None = None
    """The team whose `output_type` its answer must have."""
    archived: int = 0
    """How many delegations the member's past had when the thread was opened."""
    answers_as: str = ""
    """For a nested team, the name of its first agent."""


class Ending(Wire, frozen=True):
    """How a thread ends."""

    status: Status
    error: Failure | None = None
    agent_name: str = ""
    content: str = ""
    output: Any = None
    until: float = 0
    """If it must first wait for workflows to clean up, the time at which it stops waiting."""


class OpenTurn(Wire, frozen=True, kw_only=True):
    number: int
    agent_id: str
    agent_name: str
    queue: str
    allowance: int
    opened: float
    deadline: float
    context_keys: tuple[str, ...] | None = None
    journal_expires: float | None = None
    """Formats 1 and 2 had the server drop a journal by its age, even if its turn was still open."""

    def journal_may_be_gone(self, now: float) -> bool:
        return self.journal_expires is not None and now >= self.journal_expires


class TaskChange(Wire, frozen=True):
    task_id: str


class _InTeams(TaskChange, frozen=True, kw_only=True):
    teams: tuple[str, ...] = ()
    """The names of the nested teams that it happened in, outermost first."""


class ThreadChange(_InTeams, frozen=True):
    thread: int


class TaskAccepted(Wire, frozen=True, tag="task_accepted"):
    task: Submit
    is_strangers: bool = False
    """It named a user whose session this is not. Nothing of it is kept but its id, and it fails at once."""


class TaskDue(TaskChange, frozen=True, tag="task_due"):
    """The time of the session's first scheduled task has come, and it joins the queue."""


class TaskHeld(TaskChange, frozen=True, tag="task_held"):
    """The agent that serves `queue` has no room for it. It is the session's next task, or its running one."""

    priority: Priority
    queue: str = ""
    agent_name: str = ""
    at: float = 0
    """Tells one hold from the next."""


class HoldEnded(TaskChange, frozen=True, tag="hold_ended"):
    """The running task is held no longer."""


class TaskStarted(TaskChange, frozen=True, tag="task_started"):
    assignment: Assignment
    at: float
    deadline: float
    keep: int
    """How many messages of history to carry into the next task."""
    guarded: bool = False
    """An output policy applies: clients see no text of this task but its result."""
    queue: str = ""
    """Its first agent's."""


class TaskFinished(Wire, frozen=True, tag="task_finished"):
    result: Result
    agents: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    """Those that worked on it, for the totals of usage."""


class TaskHalted(TaskChange, frozen=True, tag="task_halted"):
    """No more of its calls begin until these queued messages have joined it. With none, it goes on as before."""

    joining: tuple[str, ...]


class TaskJoined(ThreadChange, frozen=True, tag="task_joined"):
    """A queued message becomes a part of the running task, and its id leads to that from now on."""

    message_id: str
    message: UserMessage | None = None
    """None if it is the answer to a question."""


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
    recovered_at: float = 0
    cut_off: tuple[CodeCall, ...] = ()
    """The calls that had begun, and not ended, when the turn did."""
    has_lost_steps: bool = False
    """A part of its journal was gone, so anything may have run."""
    failed_call: ModelStep | None = None
    stopped_after: float = 0
    """If the coordinator stopped it, the seconds for which it had been open."""
    steps_after_failure: tuple[str, ...] = ()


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


class CallOpened(ThreadChange, frozen=True, tag="call_opened"):
    """A call begins to wait. One for members is opened by their threads, and one that runs code by its turn."""

    call: AnyWait


class QuestionLeftOpen(ThreadChange, frozen=True, tag="question_left_open"):
    """The user's answer was refused. Its sender may be gone by now, so the question itself says why."""

    call: QuestionWait


class CallEnded(ThreadChange, frozen=True, tag="call_ended"):
    call: AnyWait
    verdict: Verdict


class WorkflowSuspended(ThreadChange, frozen=True, tag="workflow_suspended"):
    has_code_to_run: bool


class StepEnded(ThreadChange, frozen=True, tag="step_ended"):
    """The coordinator adds to a workflow's history: mostly that a call has ended."""

    result: ToolMessage


class SignalAccepted(TaskChange, frozen=True, tag="signal_accepted"):
    signal: Signal


class ThreadsStopped(ThreadChange, frozen=True, tag="threads_stopped"):
    """The thread is to end, once the `workflows` among those that are `stopped` with it have cleaned up."""

    ending: Ending
    stopped: tuple[int, ...] = ()
    workflows: tuple[int, ...] = ()


class CleanUpEnded(ThreadChange, frozen=True, tag="clean_up_ended"):
    failed: bool = False


class Warned(TaskChange, frozen=True, tag="warned"):
    warning: TaskWarning


class TaskResumed(TaskChange, frozen=True, tag="task_resumed"):
    """The task that has just started goes on from a failed one, and takes its place in the history."""

    failed_request: Excerpt
    transfers: tuple[TransferRecord, ...] = ()
    responses: tuple[Returned, ...] = ()
    warnings: tuple[TaskWarning, ...] = ()
    has_lost_steps: bool = False
    signals: tuple[Signal, ...] = ()
    """Those that the failed task never took."""
    signal_keys: tuple[str, ...] = ()


class ThreadRestored(ThreadChange, frozen=True, tag="thread_restored"):
    """A thread of the failed task, as it was before the failure. The fields are those of `Thread`."""

    assignment: Assignment
    agent_id: str
    messages: tuple[Message, ...]
    """For thread 0, those after the request."""
    turns_taken: int = 0
    calls: dict[str, OpenCall] = {}
    results: tuple[Excerpt, ...] = ()
    thoughts: tuple[str, ...] = ()
    planned: bool = False
    tools_run: tuple[str, ...] = ()
    steps_after_failure: tuple[str, ...] = ()


class ThreadShelved(ThreadChange, frozen=True, tag="thread_shelved"):
    """A member whose failure a workflow has in its history is closed again as soon as it is restored.

    The workflow may yet fail of that, and the next retry must then find how far the member had got.
    """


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


class CancelledEarly(Wire, frozen=True, tag="cancelled_early"):
    """A task was cancelled while it was still being submitted. It ends as soon as it is accepted."""

    record: int


class TurnsSkipped(Wire, frozen=True, tag="turns_skipped"):
    """Turns up to this number were opened by entries that the store has lost. Their journals keep the numbers."""

    up_to: int


class OutputCancelled(Wire, frozen=True, tag="output_cancelled"):
    """`cancel_output` found no task. It still releases whoever waits."""


class BanSet(Wire, frozen=True, tag="ban_set"):
    banned: bool


class TasksArchived(Wire, frozen=True, tag="tasks_archived"):
    archive: Archive


class SessionClaimed(Wire, frozen=True, tag="session_claimed"):
    """A caller who acts for one user has changed a session that had no owner yet, and so owns it."""

    user_id: str


class SessionBegun(Wire, frozen=True, tag="session_begun"):
    past: Begin


class DeletionRequested(Wire, frozen=True, tag="deletion_requested"):
    """The session is deleted as soon as its task has cleaned up. No other task starts."""


class SessionDeleted(Wire, frozen=True, tag="session_deleted"):
    clean_up_failed: bool = False
    spent: tuple[Spent, ...] = ()
    """By the turns that it has stopped, whose steps no entry holds."""
    user: str = ""
    """The `user_hash` of whoever spent that."""


class Refused(Wire, frozen=True, tag="refused"):
    """A command was not carried out, and this is what its sender is told."""

    message: str
    not_found: bool = False


_OfQueues = TaskAccepted | TaskDue | CancelledEarly | TaskHeld | HoldEnded
_OfTasks = TaskStarted | TaskResumed | TaskHalted | TaskJoined | TaskFinished | ClockSet | BriefSet | Warned
_OfTurns = TurnsSkipped | TurnOpened | TurnEnded | MessagesAdded | AnswerRefused | TransferMade
_OfThreads = ThreadOpened | ThreadRestored | ThreadShelved | MemberReturned | Reasoned
_OfCalls = CallOpened | QuestionLeftOpen | CallEnded
_OfWorkflows = WorkflowSuspended | StepEnded | SignalAccepted | ThreadsStopped | CleanUpEnded | DeletionRequested
_OfCommands = AgentChanged | AgentRepointed | Emitted | OutputCancelled | BanSet | Refused
_OfSessions = SessionBegun | SessionClaimed | SessionDeleted | TasksArchived
Change = _OfQueues | _OfTasks | _OfTurns | _OfThreads | _OfCalls | _OfWorkflows | _OfCommands | _OfSessions


def messages_in(change: Change | ThreadChange) -> tuple[Message, ...]:
    """The messages that are stored in this change, and in no other place that lasts."""
    match change:
        case TaskAccepted(task):
            return (task.request,)
        case TurnEnded(steps=steps):
            return messages_of(steps)
        case MessagesAdded(messages=messages) | ThreadOpened(messages=messages) | ThreadRestored(messages=messages):
            return messages
        case TaskJoined(message=UserMessage() as message):
            return (message,)
        case StepEnded(result=result):
            return (result,)
        case MemberReturned(interaction=Interaction() as interaction):
            return interaction.messages
        case SessionBegun(past):
            return (*past.memory.history, *(message for each in past.memory.interactions for message in each.messages))
    return ()


def labels_in(change: Change) -> list[tuple[str, str]]:
    """The labels that this change gives its session. Each stays a way to find it, even once it is replaced."""
    match change:
        case TaskAccepted(task, is_strangers=False):
            return [*with_user(task.options.labels, task.options.user_id).items()]
        case SessionBegun(past):
            return [*with_user(past.memory.labels, past.memory.user_id).items(), *past.former_labels]
        case SessionClaimed(user_id):
            return [*with_user({}, user_id).items()]
    return []


def deletion_in(changes: Iterable[Change]) -> SessionDeleted | None:
    return next((change for change in changes if isinstance(change, SessionDeleted)), None)


NO_SNAPSHOT = Raw()
"""Left out of the JSON, which only this very object is."""


class Entry(Wire, frozen=True, kw_only=True):
    team: str
    session_id: str
    at: float
    writer: str
    user_id: str | None = None
    previous: int = 0
    """The sequence of the entry before, by which a live reader knows that it missed none."""
    admitted: int = 0
    """The inbox sequence of the command that this entry answers."""
    admitted_at: float = 0
    """When the server stored that command. An inbox that has lost its last writes uses their sequences again."""
    changes: tuple[Change, ...] = ()
    snapshot: Raw = NO_SNAPSHOT
    """The session's state before this entry. Loading starts from the latest."""
    base: int = 0
    """The sequence of the latest earlier entry with a snapshot."""
    is_format_1: bool = False
    """Its events are numbered otherwise, and programs may have kept those ids."""
