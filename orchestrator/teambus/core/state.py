"""A session's state. `fold.py` makes it from the log."""

from collections.abc import Iterator
from typing import Literal

from teambus.core.history import PastTask
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Memory, Priority, Submit
from teambus_protocol.schema.messages import Attachment, Excerpt, Json, Message, Wire
from teambus_protocol.schema.results import NO_USAGE, TaskWarning, TransferRecord, Usage
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.turns import Verdict

ROOT = 0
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
    waits: tuple[c.Wait, ...] = ()
    verdicts: dict[str, Verdict] = {}
    returned: tuple[c.Returned, ...] = ()
    """Answers to the delegations of its last reply."""
    thoughts: tuple[str, ...] = ()
    planned: bool = False
    correction: tuple[Message, ...] = ()
    refusals: int = 0
    model_calls: int = 0
    moves: int = 0
    usage: Usage = NO_USAGE
    """These three count the threads below it too, for a nested team's own limits."""
    interrupted: bool = False
    """It was restored for a retry, and whatever comes next may have been under way."""
    results: tuple[Excerpt, ...] = ()
    """Those of a workflow's steps, in the order that its code sees them. They are no part of the conversation."""
    under_way: dict[str, str] = {}
    """The names of the workflow's steps that are with members or in waits, by call id."""
    ended: dict[str, Excerpt] = {}
    """The results of those that have ended. They join `results` when the workflow's next turn opens."""
    blocked: bool = False
    """The workflow's code can do nothing until one ends."""


class Task(Wire, frozen=True, kw_only=True):
    id: str
    record: int = 0
    origin: str = ""
    """For a retry, the first task of its line."""
    params: Json = {}
    trace: str = ""
    priority: Priority = "normal"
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
    responses: tuple[c.Returned, ...] = ()
    usage: dict[str, Usage] = {}
    warnings: tuple[TaskWarning, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    """The latest that any of its threads was given, by the user or by a tool."""
    redirected: bool = False
    """Someone switched the active agent, and no turn has begun since."""


class State(Wire, frozen=True):
    exists: bool = False
    title: str = ""
    """How its first request begins."""
    memory: Memory = Memory()
    history: tuple[PastTask, ...] = ()
    refs: dict[str, Member] = {}
    queue: tuple[tuple[Submit, Excerpt], ...] = ()
    held: c.TaskHeld | None = None
    """Set while the first of the queue waits for room."""
    task: Task | None = None
    turns_opened: int = 0
    highest_record: int = 0
    deletions: int = 0
    known_texts: tuple[str, ...] = ()
    """The digests of the latest prompts that the log holds."""

    def active(self, team: TeamSpec) -> Member:
        return (team.member(self.memory.stack[-1]) if self.memory.stack else None) or team.default

    def served_by(self, team: TeamSpec, member: Member) -> Member:
        """Who does a top-level member's work in this session. A guest goes when its script does."""
        ref = self.refs.get(member.id)
        return ref if ref and (ref.service_id or ref.queue in team.guests) else member

    def incarnation(self, key: str) -> str:
        """Tells this session from one that had its id and was deleted."""
        return f"{key}.{self.deletions}"

    def threads(self) -> dict[int, Thread]:
        return self.task.threads if self.task else {}

    def turns(self) -> dict[int, c.OpenTurn]:
        """By thread."""
        return {at: thread.turn for at, thread in self.threads().items() if thread.turn}

    def waits(self) -> list[c.Wait]:
        return [wait for thread in self.threads().values() for wait in thread.waits]

    def approvals(self) -> list[c.Approval]:
        return [wait.approval for wait in self.waits() if wait.approval]

    def questions(self) -> list[c.Question]:
        """Oldest first."""
        return sorted((wait.question for wait in self.waits() if wait.question), key=lambda asked: asked.asked_at)

    def status(self) -> Literal["idle", "running", "awaiting_approval", "waiting"]:
        if waits := self.waits():
            return "awaiting_approval" if any(wait.approval for wait in waits) else "waiting"
        return "running" if self.task or self.held else "idle"

    def unfinished(self) -> dict[str, int]:
        """The records of the running task and the queued ones, by their ids."""
        queued = {submit.task_id: submit.record for submit, _ in self.queue}
        return queued | {self.task.id: self.task.record} if self.task else queued

    def is_queued(self, task_id: str) -> bool:
        return any(submit.task_id == task_id for submit, _ in self.queue)


def lineage(threads: dict[int, Thread], at: int | None) -> Iterator[int]:
    """A thread, its parent, and so on up to the root."""
    while at is not None:
        yield at
        at = threads[at].assignment.parent


def teams_around(threads: dict[int, Thread], at: int) -> tuple[str, ...]:
    """The names of the nested teams that a thread is in, outermost first."""
    works = [threads[above].assignment for above in lineage(threads, at) if above != ROOT]
    return tuple(work.label for work in reversed(works) if work.part == "team")


def descendants(threads: dict[int, Thread], at: int) -> list[int]:
    return [other for other in threads if other != at and at in lineage(threads, other)]
