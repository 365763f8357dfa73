"""One task as its session's log tells it: its status, its waits and its result."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from teambus.core.state import ROOT
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import (
    AnyWait,
    Approval,
    ApprovalWait,
    Question,
    QuestionWait,
    SignalWait,
    TimerWait,
    Verdict,
    status_while,
    waits_to_show,
)
from teambus_protocol.schema.commands import Submit, TaskRecord
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.messages import AssistantMessage, Json, ToolMessage, corrections_in
from teambus_protocol.schema.results import Result, TaskStatus
from teambus_protocol.schema.steps import ToolStep
from teambus_protocol.storage.session_log import SessionLog


class WaitView(Struct, frozen=True, kw_only=True):
    """Something that a task stands still for."""

    id: str
    kind: Literal["approval", "question", "sleep", "signal"]
    approval: Approval | None = None
    question: Question | None = None
    step: str = ""
    """A signal's name, or the name that a workflow gave its sleep or its question."""
    agent_name: str = ""
    path: tuple[str, ...] = ()
    """The nested teams that it is in."""
    said: str = ""
    """What the model wrote together with its call. Empty under an output policy."""
    began_at: float = 0
    ended_at: float | None = None
    until: float | None = None
    parameters: Json = {}
    """The schema of an approval's arguments."""
    verdict: Verdict | None = None
    """How it ended. None while it is open."""


def wait_view(wait: AnyWait, path: tuple[str, ...] = (), said: str = "") -> WaitView:
    common = functools.partial(
        WaitView, id=wait.id, agent_name=wait.agent_name, path=path, said=said, began_at=wait.began, until=wait.until
    )
    match wait:
        case ApprovalWait():
            return common(kind="approval", approval=wait.approval, parameters=wait.parameters)
        case QuestionWait():
            return common(kind="question", question=wait.question, step=wait.name if wait.is_step else "")
        case SignalWait():
            return common(kind="signal", step=wait.name)
        case TimerWait():
            return common(kind="sleep", step=wait.name)


def verdicts_in(entry: c.Entry) -> Iterator[tuple[str, str, Verdict]]:
    """Yields the task's id, the wait's id and the verdict of each wait that this entry ends."""
    for change in entry.changes:
        if isinstance(change, c.CallEnded):
            yield change.task_id, change.call.id, change.verdict


def task_of(change: c.Change) -> str | None:
    """Returns the id of the task whose view this change alters, if there is one such task."""
    match change:
        case c.TaskJoined():
            return change.message_id
        case c.TaskChange():
            return change.task_id
        case c.TaskAccepted():
            return change.task.task_id
        case c.TaskFinished():
            return change.result.task_id
    return None


class TaskView:
    """How far one task has got. `TaskHandle.view` gives one."""

    def __init__(self, seq: int, record: TaskRecord) -> None:
        self.task_id = record.task_id
        self.team = record.team
        self.session_id = record.session_id
        self.submitted_at = record.at
        self.updated_at = record.at
        self.start_at = record.start_at if (record.start_at or 0) > time.time() else None
        """Set while it is scheduled."""
        self.trigger: str | None = None
        """If no client submitted it: the name of its trigger, or "ctx.submit"."""
        self.user_id: str | None = None
        """None too until a coordinator has accepted it."""
        self.corrections: list[str] = []
        """The messages that have joined it."""
        self.result: Result | None = None
        self.guarded = False
        """An output policy withholds all of its text but the result."""
        self.ended_waits: list[WaitView] = []
        self.failed_model_calls: list[int] = []
        """The numbers of the turns that ended because a model gave no reply."""
        self.results_with_files: list[ToolMessage] = []
        """Those of its tools' results that have attachments, from turns that have ended. They hold no data."""

        # The rest is for the client's own use.
        self.read_up_to = self._record = seq
        self.accepted: Submit | None = None
        self.held: c.TaskHeld | None = None
        self.started = self.was_deleted = False
        self.joined: str | None = None
        """The id of the task that its message has joined."""
        self.turns: dict[int, c.OpenTurn] = {}
        self.signal_keys: set[str] = set()
        self._waits: dict[str, AnyWait] = {}
        self._views: dict[str, WaitView] = {}
        """Of those waits."""
        self._said: dict[str, str] = {}
        """By call id, what the model wrote with the call."""

    def __repr__(self) -> str:
        return f"TaskView({self.task_id!r}, {self.status})"

    @property
    def status(self) -> TaskStatus:
        if self.result:
            return self.result.status
        if waits := self._shown_waits():
            return status_while(waits)
        return "running" if self.started else "scheduled" if self.start_at else "queued"

    @property
    def may_have_run(self) -> bool:
        """It has started, or the store has lost whether it did."""
        return self.started or bool(self.result and self.result.warnings)

    @property
    def message(self) -> str | None:
        """What it was asked. None until a coordinator has accepted it."""
        return self.accepted.message if self.accepted else None

    @property
    def waits(self) -> list[WaitView]:
        """The open ones, oldest first."""
        return [] if self.result else [self._views[wait.id] for wait in self._shown_waits()]

    def note(self, seq: int, entry: c.Entry) -> None:
        """Moves on by one entry of the session's log."""
        self.read_up_to = seq
        for change in entry.changes:
            self._note_corrections(change)
            if self._is_about_task(change):
                self.updated_at = entry.at
                self._note_what_was_said(change)
                self._apply(change, entry.at)

    def _shown_waits(self) -> list[AnyWait]:
        return waits_to_show(self._waits.values(), is_at_work=bool(self.turns))

    def _is_about_task(self, change: c.Change) -> bool:
        if isinstance(change, c.SessionDeleted):
            return self.accepted is not None and self.result is None
        return task_of(change) == self.task_id

    def _note_corrections(self, change: c.Change) -> None:
        """A retry has those of the failed task, in its restored thread."""
        if isinstance(change, c.TaskJoined | c.ThreadRestored) and (change.task_id, change.thread) == (
            self.task_id,
            ROOT,
        ):
            self.corrections += corrections_in(c.messages_in(change))

    def _note_what_was_said(self, change: c.Change) -> None:
        for message in c.messages_in(change):
            if isinstance(message, AssistantMessage) and message.content and not self.guarded:
                self._said |= dict.fromkeys((call.id for call in message.calls), message.content)

    def _end_wait(self, wait_id: str, verdict: Verdict, at: float) -> None:
        if self._waits.pop(wait_id, None):
            self.ended_waits.append(replace(self._views.pop(wait_id), verdict=verdict, ended_at=at))

    def _apply(self, change: c.Change, at: float) -> None:
        match change:
            case c.TurnOpened():
                self.started = True
                self.turns[change.turn.number] = change.turn
            case c.TurnEnded():
                self.turns.pop(change.number, None)
                if change.failed_call:
                    self.failed_model_calls.append(change.number)
                for step in change.steps:
                    if isinstance(step, ToolStep) and step.message.attachments:
                        self.results_with_files.append(step.message)
            case c.TaskAccepted():
                if change.task.record > self._record:  # Another task has been given its id, perhaps by another user.
                    raise NotFound(f"The task {self.task_id!r} was deleted with its session.")
                self.accepted = change.task
                self.start_at, self.trigger = change.task.options.start_at, change.task.options.trigger or None
                self.user_id = None if change.is_strangers else change.task.options.user_id
            case c.TaskDue():
                self.start_at = None
            case c.TaskJoined():
                self.joined = change.task_id
            case c.TaskStarted():
                self.guarded, self.held = change.guarded, None
            case c.TaskFinished():
                self.result, self.start_at = change.result, None
                for wait_id in list(self._waits):
                    self._end_wait(wait_id, Verdict(False, withdrawn=True), at)
            case c.SignalAccepted():
                self.signal_keys.add(change.signal.key)
            case c.TaskResumed():
                self.signal_keys.update(change.signal_keys)
            case c.TaskHeld():
                self.held = change
            case c.HoldEnded():
                self.held = None
            case c.CallOpened(call=wait) | c.QuestionLeftOpen(call=wait):
                self._waits[wait.id] = wait
                self._views[wait.id] = wait_view(wait, change.teams, self._said.get(wait.call_id, ""))
            case c.CallEnded():
                self._end_wait(change.call.id, change.verdict, at)
            case c.SessionDeleted():
                self.was_deleted = True
                self.result = Result(status="cancelled", task_id=self.task_id, session_id=self.session_id)


async def read_view(
    store: Store,
    seq: int,
    record: TaskRecord,
    *,
    whole: bool = False,
    until: Callable[[TaskView], object] = lambda view: False,
) -> TaskView:
    """Reads the log from the task's record at `seq` until it ends or joins another, or the view satisfies `until`.

    Without `whole`, a message that is stored in parts is left out.
    """
    view = TaskView(seq, record)
    async for entry_seq, entry in SessionLog(store, record.key, whole=whole).read(seq):
        view.note(entry_seq, entry)
        if view.result or view.joined or until(view):
            break
    return view
