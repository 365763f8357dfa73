"""A decision in the making, and the questions that it may put to the world outside.

A decision does no I/O. When it needs something that only I/O can tell, it raises `Unanswered`; the coordinator finds
the answer, and makes the decision again from the start.
"""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from teambus.core.fold import apply
from teambus.core.history import excerpts_of
from teambus.core.kinds.base import Kind
from teambus.core.state import ROOT, UNSTORED, State, Task, Thread, teams_around
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.messages import Attachment, Excerpt, Message, UserMessage
from teambus_protocol.schema.options import Priority
from teambus_protocol.schema.steps import Step
from teambus_protocol.schema.teams import Member, Path, TeamSpec

A = TypeVar("A")
InThread = TypeVar("InThread", bound=c.ThreadChange)
Direction = Literal["input", "output"]


class Question(Struct, Generic[A], frozen=True):
    """Its answer is an `A`."""


class Validate(Question[bool | str], frozen=True):
    """Does the policy allow this text? Any answer but True is a refusal, and text is its reason."""

    direction: Direction
    text: str


class Rewrite(Question[str], frozen=True):
    """What does the policy make of this text? Nothing, if it could not tell."""

    direction: Direction
    text: str


class RewriteFile(Question[Attachment], frozen=True):
    """What does the input policy make of this file? Itself, or a stored file that takes its place."""

    file: Attachment


class Parsed(Struct, frozen=True):
    value: Any = None
    problem: str = ""


class Parse(Question[Parsed], frozen=True):
    """Has this answer the `output_type` of the team at `path`? With no path, any JSON will do."""

    path: Path | None
    text: str


class Closed(Struct, frozen=True):
    """What a turn's journal held when it was closed. The fields are those of a `Report`."""

    steps: list[Step] = []
    cut_off: tuple[CodeCall, ...] = ()
    has_lost_steps: bool = False


class Close(Question[list[Closed]], frozen=True):
    """Stop these turns for good. How far had each got?"""

    turns: tuple[int, ...]


class Halt(Question[list[int]], frozen=True):
    """Let no more calls begin in these turns. Which of them has no worker claimed?"""

    turns: tuple[int, ...]


class Seen(Question[bool], frozen=True):
    """Has the session ever accepted this task, even before a deletion?"""

    task_id: str
    record: int


class IsServed(Question[bool], frozen=True):
    """Does any live worker take turns from this queue?"""

    queue: str


class Reread(Question[list[tuple[int, c.Entry]]], frozen=True):
    """Which entries tell of this finished task?"""

    task_id: str
    record: int


class Recall(Question[list[Message]], frozen=True):
    """Which messages do these name?"""

    excerpts: tuple[Excerpt, ...]


class Read(Question[str], frozen=True):
    """What is the whole text of this message, with its parts?"""

    message: UserMessage


class Unanswered(Exception):
    def __init__(self, question: Question[Any]) -> None:
        self.question = question


class Room:
    """Where a session's task has room. This one has it everywhere."""

    def to_start(self, queue: str, priority: Priority) -> bool:
        return True

    def full_queues(self, priority: Priority) -> Collection[str]:
        """Those of the agents for which even a running task must wait."""
        return ()


@dataclass
class Decision:
    team: TeamSpec
    kinds: Mapping[str, Kind]
    session_id: str
    state: State
    now: float
    answers: Mapping[Question[Any], Any]
    room: Room = field(default_factory=Room)
    changes: list[c.Change] = field(default_factory=list)
    caller: str | None = None
    """The user for whom a command's sender acts, if it acts for one."""
    task_with_lost_steps: str | None = None
    """The id of a task whose turn this decision has stopped, and found to have lost some of its journal."""

    def record(self, change: c.Change) -> None:
        if isinstance(change, c.ThreadChange) and change.thread != ROOT:
            change = self._placed(change)
        elif isinstance(change, c.TaskFinished):
            change = self._with_origin(change)
        self.state = apply(self.state, change, UNSTORED, len(self.changes))
        self.changes.append(change)

    def open_thread(self, assignment: c.Assignment, opener: str, agent: Member, messages: tuple[Message, ...]) -> None:
        task = self.task
        self.record(c.ThreadOpened(task.id, task.threads_opened, assignment, opener, agent.id, messages, task.guarded))

    def ask(self, question: Question[A]) -> A:
        if question not in self.answers:
            raise Unanswered(question)
        return cast(A, self.answers[question])

    @property
    def task(self) -> Task:
        assert self.state.task
        return self.state.task

    def thread(self, thread_id: int) -> Thread:
        return self.task.threads[thread_id]

    def team_of(self, thread_id: int) -> TeamSpec | None:
        """None if it was a nested team, and has been replaced."""
        return self.team.at(self.thread(thread_id).assignment.path)

    def kind_of(self, team: TeamSpec | None) -> Kind:
        return self.kinds[team.kind] if team else Kind()

    def text_of(self, message: Message) -> str:
        return self.ask(Read(message)) if isinstance(message, UserMessage) and message.parts else message.content

    def history(self) -> list[Message]:
        """The last task may have ended in this very decision."""
        excerpts = excerpts_of(self.state.history)
        stored = self.ask(Recall(tuple(excerpt for excerpt in excerpts if excerpt.seq != UNSTORED)))
        fresh = (e.of(c.messages_in(self.changes[e.change])) for e in excerpts if e.seq == UNSTORED)
        return [*stored, *itertools.chain(*fresh)]

    def allows(self, direction: Direction, text: str) -> bool:
        checked = self.team.policy.checks_input if direction == "input" else self.team.policy.checks_output
        return not checked or self.ask(Validate(direction, text)) is True

    def rewritten(self, direction: Direction, text: str) -> str:
        """Empty if the policy failed, or left nothing."""
        rewrites = self.team.policy.rewrites_input if direction == "input" else self.team.policy.rewrites_output
        return self.ask(Rewrite(direction, text)) if rewrites and text else text

    def _with_origin(self, change: c.TaskFinished) -> c.TaskFinished:
        task, task_id = self.state.task, change.result.task_id
        unstarted = (each for each in self.state.unstarted() if each.task_id == task_id)
        options = task.options if task and task.id == task_id else next(unstarted).options
        if options.user_id not in (None, self.state.owner):  # A stranger's task keeps only a hash of its user.
            options = replace(options, user_id=None)
        return replace(change, result=replace(change.result, **options.origin()))

    def _placed(self, change: InThread) -> InThread:
        """A delegation and its answer happen in the team that delegates."""
        thread_id: int | None = change.thread
        if isinstance(change, c.ThreadOpened | c.ThreadRestored):
            thread_id = change.assignment.parent
        elif isinstance(change, c.MemberReturned):
            thread_id = self.thread(change.thread).assignment.parent
        return replace(change, teams=teams_around(self.task.threads, thread_id or ROOT))
