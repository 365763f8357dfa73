"""A session's state. `fold.py` makes it from the log."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from teambus.core.history import PastTask
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import (
    AnyWait,
    Approval,
    ApprovalWait,
    OpenCall,
    Question,
    QuestionWait,
    Returned,
    SignalWait,
    status_while,
    waits_to_show,
)
from teambus_protocol.schema.commands import Memory, Signal, Submit
from teambus_protocol.schema.earlier import Archive
from teambus_protocol.schema.messages import Attachment, Excerpt, Message, Wire
from teambus_protocol.schema.options import NO_OPTIONS, TaskOptions
from teambus_protocol.schema.results import NO_USAGE, TaskWarning, TransferRecord, Usage
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.users import NO_USER

ROOT = 0
STACK_DEPTH = 64
UNSTORED = 0
"""The sequence of an entry that is still being decided."""


class Thread(Wire, frozen=True):
    assignment: c.Assignment
    agent_id: str = ""
    messages: tuple[Message, ...] = ()
    excerpts: tuple[Excerpt, ...] = ()
    """Where those messages are stored."""
    turn: c.OpenTurn | None = None
    turns_taken: int = 0
    calls: dict[str, OpenCall] = {}
    """By id. A call stays until its result is in `messages` or `results`."""
    results: tuple[Excerpt, ...] = ()
    """A workflow's history, in the order that its code sees it. It is no part of the conversation."""
    new_results: dict[str, Excerpt] = {}
    """What the coordinator has added to that since the workflow's last turn opened, by call id."""
    unseen_waits: tuple[str, ...] = ()
    """The ids of the waits that have ended, and that the workflow has done nothing about."""
    steps_after_failure: tuple[str, ...] = ()
    """The names of the steps that the workflow ran after it had failed or been stopped."""
    ending: c.Ending | None = None
    """Set while its end waits for workflows to clean up."""
    stop: Literal["stopped", "clean_up_due", "cleaning_up"] | None = None
    """Set if it was open when it, or a thread above it, was given an `ending`."""
    waits_for_a_step: bool = False
    """The workflow's code can do nothing until one of its calls ends."""
    thoughts: tuple[str, ...] = ()
    planned: bool = False
    correction: tuple[Message, ...] = ()
    refusals: int = 0
    model_calls: int = 0
    moves: int = 0
    usage: Usage = NO_USAGE
    tools_run: tuple[str, ...] = ()
    """These four count the threads below it too."""

    def waits(self) -> list[AnyWait]:
        return [call for call in self.calls.values() if isinstance(call, AnyWait) and call.is_pending]

    def has_decided_calls(self) -> bool:
        """Whether its agent has calls to go on with, which have waited for a person."""
        return any(call.verdict and not call.is_step for call in self.calls.values())

    def has_step_under_way(self) -> bool:
        return any(call.is_step and call.is_pending for call in self.calls.values())

    def has_begun(self) -> bool:
        """Whether a workflow has done or begun anything."""
        return bool(self.results or self.new_results or self.calls)

    def is_ready(self) -> bool:
        """Whether it should be given a turn."""
        if self.turn or self.stop in ("stopped", "clean_up_due"):
            return False
        pending = [call for call in self.calls.values() if call.is_pending]
        if not pending:
            return True
        if any(not call.is_step for call in pending):
            return False  # An agent needs the results of all its calls.
        return not self.waits_for_a_step or bool(self.new_results)


class Task(Wire, frozen=True, kw_only=True):
    id: str
    record: int = 0
    origin: str = ""
    """For a retry, the first task of its line."""
    options: TaskOptions = NO_OPTIONS
    first_queue: str = ""
    started: float = 0
    deadline: float
    paused_at: float | None = None
    guarded: bool = False
    keep: int
    threads: dict[int, Thread]
    threads_opened: int = 1
    moves: int = 0
    """Transfers and delegations."""
    model_calls: int = 0
    transfers: tuple[TransferRecord, ...] = ()
    responses: tuple[Returned, ...] = ()
    usage: dict[str, Usage] = {}
    agents: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    """Those that have worked on it."""
    warnings: tuple[TaskWarning, ...] = ()
    attachments: dict[str, tuple[Attachment, ...]] = {}
    """The latest that the user or a tool gave to any thread, for each conversation."""
    redirected: bool = False
    """Someone switched the active agent, and no turn has begun since."""
    joining: tuple[str, ...] = ()
    """The ids of the queued messages for which it is halted. See `steering.py`."""
    joined: tuple[str, ...] = ()
    has_run_code: bool = False
    """Whether any may have run since the user's latest message."""
    failed_summaries: tuple[str, ...] = ()
    """The ids of the agents for which one could not be made."""


class State(Wire, frozen=True):
    exists: bool = False
    title: str = ""
    """How its first request begins."""
    memory: Memory = Memory()
    history: tuple[PastTask, ...] = ()
    archive: Archive = Archive()
    """The tasks that have lately left `history`, the latest delegations, and the way to older ones."""
    archived: dict[str, int] = {}
    """How many there are in all, by the key of their past."""
    refs: dict[str, Member] = {}
    queue: tuple[tuple[Submit, Excerpt], ...] = ()
    scheduled: tuple[tuple[Submit, Excerpt], ...] = ()
    """Tasks whose `start_at` has not come, soonest first."""
    cancelled_early: tuple[int, ...] = ()
    """The records of tasks that were cancelled before they came."""
    held: c.TaskHeld | None = None
    """Set while the running task, or else the first of the queue, waits for room."""
    task: Task | None = None
    signals: tuple[Signal, ...] = ()
    """Those that wait for an unfinished task to take them, oldest first."""
    signal_keys: dict[str, tuple[str, ...]] = {}
    """Of all the signals that each unfinished task was sent."""
    deletion: c.SessionDeleted | None = None
    """Set while the session's deletion waits for its task to clean up."""
    turns_opened: int = 0
    highest_record: int = 0
    deletions: int = 0
    known_texts: tuple[str, ...] = ()
    """The digests of the latest prompts that the log holds."""

    @property
    def owner(self) -> str | None:
        """A snapshot of an earlier format names none, though its session has had tasks."""
        return NO_USER if self.memory.user_id is None and self.highest_record else self.memory.user_id

    def remembering(self, **fields: Any) -> "State":
        """The state with these fields of its memory replaced."""
        return replace(self, memory=replace(self.memory, **fields))

    def active(self, team: TeamSpec) -> Member:
        return (team.member(self.memory.stack[-1]) if self.memory.stack else None) or team.default

    def served_by(self, team: TeamSpec, member: Member) -> Member:
        """Who does a top-level member's work in this session. A guest goes when its script does."""
        ref = self.refs.get(member.id)
        if ref and team.would_lose_hooks(member, ref):  # A deploy has brought them since.
            return member
        return ref if ref and (ref.service_id or ref.queue in team.guests) else member

    def incarnation(self, key: str) -> str:
        """Tells this session from one that had its id and was deleted."""
        return f"{key}.{self.deletions}"

    def threads(self) -> dict[int, Thread]:
        return self.task.threads if self.task else {}

    def turns(self) -> dict[int, c.OpenTurn]:
        """By thread."""
        return {thread_id: thread.turn for thread_id, thread in self.threads().items() if thread.turn}

    def waits(self) -> list[AnyWait]:
        return [wait for thread in self.threads().values() for wait in thread.waits()]

    def approvals(self) -> list[Approval]:
        approvals = (wait.approval for wait in self.waits() if isinstance(wait, ApprovalWait))
        return [replace(approval, warnings=self._unknown_outcomes()) for approval in approvals]

    def questions(self) -> list[Question]:
        """Oldest first."""
        questions = (wait.question for wait in self.waits() if isinstance(wait, QuestionWait))
        warned = (replace(question, warnings=self._unknown_outcomes()) for question in questions)
        return sorted(warned, key=lambda question: question.asked_at)

    def _unknown_outcomes(self) -> tuple[TaskWarning, ...]:
        return tuple(each for each in self.task.warnings if each.code == "outcome_unknown") if self.task else ()

    def status(self) -> Literal["idle", "running", "awaiting_approval", "waiting"]:
        if waits := waits_to_show(self.waits(), is_at_work=bool(self.turns())):
            return status_while(waits)
        return "running" if self.task or self.held else "idle"

    def next_signal(self, wait: SignalWait) -> Signal | None:
        return next((each for each in self.signals if (each.task_id, each.name) == (wait.task_id, wait.name)), None)

    def unfinished(self) -> dict[str, int]:
        """The records of the running task and of those that have not started, by their ids."""
        queued = {submit.task_id: submit.record for submit in self.unstarted()}
        return queued | {self.task.id: self.task.record} if self.task else queued

    def unstarted(self) -> list[Submit]:
        return [submit for submit, _ in (*self.queue, *self.scheduled)]

    @property
    def next_start(self) -> float | None:
        return self.scheduled[0][0].options.start_at if self.scheduled else None


def lineage(threads: dict[int, Thread], thread_id: int | None) -> Iterator[int]:
    """A thread, its parent, and so on up to the root."""
    while thread_id is not None:
        yield thread_id
        thread_id = threads[thread_id].assignment.parent


def teams_around(threads: dict[int, Thread], thread_id: int) -> tuple[str, ...]:
    """The names of the nested teams that a thread is in, outermost first."""
    works = [threads[above].assignment for above in lineage(threads, thread_id) if above != ROOT]
    return tuple(work.label for work in reversed(works) if work.part == "team")


def ending_around(threads: dict[int, Thread], thread_id: int) -> c.Ending | None:
    """The nearest ending that waits for clean-up, of this thread or one above it."""
    return next((ending for above in lineage(threads, thread_id) if (ending := threads[above].ending)), None)


def descendants(threads: dict[int, Thread], thread_id: int) -> list[int]:
    return [other for other in threads if other != thread_id and thread_id in lineage(threads, other)]
