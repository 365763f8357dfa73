"""Events: the public view of a session's log."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.calls import (
    ANSWER,
    AnyWait,
    ApprovalWait,
    CodeCall,
    QuestionWait,
    SignalWait,
    TimerWait,
    Verdict,
    is_asyncio_timer,
)
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Attachment, Json, ToolCall, Wire
from teambus_protocol.schema.results import Failure, Result, Usage, plain
from teambus_protocol.schema.steps import FunctionStep, ModelStep, Step, SummaryStep, ToolStep, WorkflowStep

if TYPE_CHECKING:
    EventType = Literal[
        "task_accepted", "task_due", "task_started", "task_finished", "task_joined", "task_held",
        "turn_started", "turn_finished", "model_call", "tool_call", "function_call", "recovery",
        "transfer", "delegation", "member_response", "reasoning",
        "approval_requested", "approval_decided", "question_asked", "question_answered", "question_withdrawn",
        "answer_refused", "sleep_started", "sleep_ended", "signal_accepted", "signal_awaited", "signal_received",
        "signal_withdrawn", "clean_up_started", "agent_changed", "agent_ref_changed", "emit", "ban", "unban",
        "output_cancelled", "session_begun", "session_deleted",
        "text", "text_reset", "tool_started", "tool_progress", "waiting",
    ]  # fmt: skip
else:
    EventType = str  # A newer coordinator may publish a type that this release does not know.


class AttachmentInfo(Struct, frozen=True):
    name: str | None
    media_type: str
    size: int


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Something that happened in a session. `type` says which other fields are set; the manual lists them."""

    v: int
    type: EventType
    team: str
    session_id: str
    task_id: str | None
    id: str
    """Unique in the namespace, for a stored event. Empty for one that is only live."""
    at: float
    cursor: str | None = None
    """Of a stored event. Pass it as `after` to go on from here."""
    user_id: str | None = None
    path: list[str] = []
    """The names of the nested teams that it happened in, outermost first."""
    turn: int | None = None
    agent_name: str | None = None
    from_agent: str | None = None
    to_agent: str | None = None
    content: str | None = None
    text: str | None = None
    final: bool | None = None
    reason: str | None = None
    model: str | None = None
    tool: str | None = None
    call_id: str | None = None
    arguments: Json | None = None
    failed: bool | None = None
    approval_id: str | None = None
    approved: bool | None = None
    question_id: str | None = None
    wait_id: str | None = None
    by: str | None = None
    until: float | None = None
    retry_of: str | None = None
    message_id: str | None = None
    withdrawn: bool | None = None
    usage: Usage | None = None
    seconds: float | None = None
    count: int | None = None
    error: Failure | None = None
    result: Result | None = None
    truncated: bool | None = None
    submitted_at: float | None = None
    start_at: float | None = None
    trigger: str | None = None
    parent_id: str | None = None
    labels: dict[str, str] | None = None
    attachments: list[AttachmentInfo] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as `--json` prints them."""
        return plain(self)


class Progress(Wire, frozen=True, tag="progress", tag_field="kind"):
    """Work under way, for whoever is watching. It is not stored."""

    type: Literal["text", "text_reset", "tool_started", "tool_progress"]
    task_id: str
    agent_name: str
    turn: int
    step: int
    attempt: int
    text: str = ""
    final: bool = False
    call: ToolCall | None = None
    draft: int = 0
    """Grows whenever this attempt's text begins anew, at a step or after a retraction."""
    offset: int = 0
    """The characters of that draft before this text. With it a watcher can tell what it has missed, or has already."""


class StoredEvent(Wire, frozen=True, tag="stored", tag_field="kind"):
    """An event of a session's log, or of a turn's journal, from where it will reach the log when the turn ends."""

    event: Event
    step: int = 0
    """The number of its step in its turn, if it tells of one."""


class TurnEvents(NamedTuple):
    """Makes the events of one turn's work. Each has the same id, whether it is read from the journal or the log."""

    team: str
    session_id: str
    task_id: str
    number: int
    agent_name: str
    teams: tuple[str, ...]
    guarded: bool
    user_id: str | None

    def of_steps(self, steps: Sequence[Step], calls: Iterable[ToolCall] = ()) -> Iterator[StoredEvent]:
        """`calls` are those that were made before these steps."""
        arguments = {call.id: call.arguments for call in calls}
        for step in steps:
            fields: Json = {"at": step.started, "seconds": step.seconds}
            fields["content"] = None if self.guarded else step.message.content
            match step:
                case ModelStep(message):
                    arguments.update((call.id, call.arguments) for call in message.calls)
                    fields |= {"model": message.model, "usage": step.usage, "reason": step.rejected}
                    fields["failed"] = True if isinstance(step, SummaryStep) and step.has_failed else None
                    yield StoredEvent(self._event("model_call", step.started, fields), step.number)
                case ToolStep(message) if step.started:  # A team's tool runs no code, and shows as what follows.
                    files = None if self.guarded else _described(message.attachments)
                    fields |= {"failed": message.error, "attachments": files}
                    fields |= {"reason": _why_unfinished(step), "usage": step.usage}
                    if isinstance(step, WorkflowStep) and message.error and not self.guarded:
                        fields["content"] = step_results.error_in(message).in_words()
                    given = arguments.get(message.call_id) if step.arguments is None else step.arguments
                    yield StoredEvent(self._tool_call(message.call_id, message.name, given, fields), step.number)
                case FunctionStep() if step.started:  # An answer from an earlier turn is used again with no call.
                    fields |= {"failed": step.error is not None, "usage": step.usage}
                    yield StoredEvent(self._event("function_call", step.started, fields), step.number)

    def of_cut_off(self, calls: Iterable[CodeCall], at: float) -> Iterator[Event]:
        for call in calls:
            fields: Json = {"at": at, "failed": True, "reason": "interrupted"}
            if call.call_id != ANSWER:
                yield self._tool_call(call.call_id, call.name, call.arguments, fields)
            elif not call.presumed:
                yield self._event("function_call", ANSWER, fields)

    def of_recovery(self, count: int, at: float) -> StoredEvent:
        return StoredEvent(self._event("recovery", count, {"at": at, "count": count}))

    def _tool_call(self, call_id: str, tool: str, arguments: Json | None, fields: Json) -> Event:
        fields |= {"tool": tool, "call_id": call_id, "arguments": None if self.guarded else arguments}
        return self._event("tool_call", call_id, fields)

    def _event(self, type: EventType, which: object, fields: Json) -> Event:
        id = "j" + digest(self.team, self.session_id, str(self.number), type, str(which), length=20)
        where: Json = {"team": self.team, "session_id": self.session_id, "task_id": self.task_id, "path": [*self.teams]}
        where["user_id"] = self.user_id
        return Event(v=1, type=type, id=id, turn=self.number, agent_name=self.agent_name, **where, **fields)


def _why_unfinished(step: ToolStep) -> str | None:
    if step.interrupted:
        return "interrupted"
    if step.abandoned:
        return "timed_out"
    return "denied" if step.denied else None


def stored_events_of(seq: int, entry: c.Entry) -> list[StoredEvent]:
    """Returns the entry's events, without cursors. See `cursors.py`."""
    events: list[StoredEvent] = []
    strangers = [each.task.task_id for each in entry.changes if isinstance(each, c.TaskAccepted) and each.is_strangers]
    for change in entry.changes:
        if isinstance(change, c.TurnEnded):
            events += _work_of(entry, change)
        for fields in _describe(change):
            fields |= {"id": f"{seq}.{len(events)}", "at": entry.at, "path": [*getattr(change, "teams", ())]}
            fields.setdefault("task_id", getattr(change, "task_id", None))
            fields["user_id"] = None if fields["task_id"] in strangers else entry.user_id
            events.append(StoredEvent(Event(v=1, team=entry.team, session_id=entry.session_id, **fields)))
    if entry.is_format_1:
        return [StoredEvent(replace(each.event, id=f"{seq}.{index}")) for index, each in enumerate(events)]
    return events


def _work_of(entry: c.Entry, ended: c.TurnEnded) -> Iterator[StoredEvent]:
    where = entry.team, entry.session_id, ended.task_id
    turn = TurnEvents(*where, ended.number, ended.agent_name, ended.teams, ended.guarded, entry.user_id)
    if ended.recoveries:
        yield turn.of_recovery(ended.recoveries, ended.recovered_at or entry.at)
    yield from turn.of_steps(ended.steps)
    yield from map(StoredEvent, turn.of_cut_off(ended.cut_off, entry.at))


def _describe(change: c.Change) -> Iterator[Json]:
    def shown(text: str) -> str | None:
        return None if getattr(change, "guarded", False) else text

    match change:
        case c.TurnOpened(turn=turn):
            yield _event("turn_started", agent_name=turn.agent_name, turn=turn.number)
        case c.TurnEnded(agent_name=name, number=number):
            yield _event("turn_finished", agent_name=name, turn=number)
        case c.TransferMade():
            yield _event("transfer", from_agent=change.from_agent, to_agent=change.to_agent)
        case c.TaskAccepted(task):
            said: Json = {"truncated": True} if task.parts else {"content": task.message}
            said |= {"submitted_at": task.at, "labels": task.options.labels or None}
            said |= {"attachments": _described(task.attachments), "start_at": task.options.start_at}
            said |= {"trigger": task.options.trigger or None, "parent_id": task.options.parent_id or None}
            yield _event(
                "task_accepted", task_id=task.task_id, retry_of=task.retry.task_id if task.retry else None, **said
            )
        case c.TaskJoined(message=message):
            said = {"content": message.content, "attachments": _described(message.attachments)} if message else {}
            yield _event("task_joined", message_id=change.message_id, **said)
        case c.TaskFinished(result):
            yield _event("task_finished", task_id=result.task_id, agent_name=result.agent_name, result=result)
        case c.ThreadOpened(assignment=work) if work.part != "reasoner":
            request = shown(change.messages[-1].content)
            step = work.step or None
            yield _event("delegation", from_agent=change.from_agent, to_agent=work.label, content=request, tool=step)
        case c.MemberReturned(response=given):
            content = shown(given.content)
            yield _event("member_response", agent_name=given.agent_name, content=content, error=given.error)
        case c.Reasoned():
            yield _event("reasoning", agent_name=change.agent_name, content=shown(change.content))
        case c.CallOpened(call=wait) if not is_asyncio_timer(wait):
            yield _wait_began(wait)
        case c.QuestionLeftOpen(call=wait):
            yield _event("answer_refused", question_id=wait.id, agent_name=wait.agent_name, reason=wait.refusal)
        case c.CallEnded(call=wait, verdict=verdict) if not is_asyncio_timer(wait):
            yield _wait_ended(wait, verdict)
        case c.SignalAccepted(signal=signal):
            yield _event("signal_accepted", tool=signal.name, content=signal.value)
        case c.StepEnded(result=result) if result.kind == "cancel":
            yield _event("clean_up_started")
        case c.AgentChanged():
            yield _event("agent_changed", from_agent=change.from_agent, to_agent=change.to_agent, reason=change.reason)
        case c.AgentRepointed():
            yield _event("agent_ref_changed", from_agent=change.agent_name, to_agent=change.target.name)
        case c.Emitted():
            yield _event("emit", agent_name=change.agent_name, content=change.content)
        case c.BanSet(banned):
            yield _event("ban" if banned else "unban")
        case c.TaskHeld():
            yield _event("task_held", agent_name=change.agent_name or None)
        case c.TaskDue() | c.TaskStarted() | c.OutputCancelled() | c.SessionBegun() | c.SessionDeleted():
            yield _event(cast(EventType, change.__struct_config__.tag))


def _event(type: EventType, **fields: Any) -> Json:
    return {"type": type, **fields}


def _wait_began(wait: AnyWait) -> Json:
    match wait:
        case ApprovalWait():
            return _event("approval_requested", **_about(wait), arguments=wait.arguments, until=wait.until)
        case QuestionWait():
            step = wait.name if wait.is_step else None
            return _event(
                "question_asked", question_id=wait.id, agent_name=wait.agent_name, content=wait.text, tool=step
            )
        case TimerWait():
            return _event("sleep_started", wait_id=wait.id, tool=wait.name, until=wait.until)
        case SignalWait():
            return _event("signal_awaited", wait_id=wait.id, tool=wait.name)


def _wait_ended(wait: AnyWait, verdict: Verdict) -> Json:
    match wait:
        case ApprovalWait():
            decision = {name: getattr(verdict, name) for name in ("approved", "reason", "by", "arguments")}
            return _event("approval_decided", **_about(wait), **decision, withdrawn=verdict.withdrawn or None)
        case QuestionWait():
            type: EventType = "question_withdrawn" if verdict.withdrawn else "question_answered"
            return _event(type, question_id=wait.id, agent_name=wait.agent_name, content=verdict.answer)
        case TimerWait():
            return _event("sleep_ended", wait_id=wait.id, tool=wait.name)
        case SignalWait():
            return _event(
                "signal_withdrawn" if verdict.withdrawn else "signal_received", wait_id=wait.id, tool=wait.name
            )


def _about(wait: ApprovalWait) -> Json:
    return {"approval_id": wait.id, "agent_name": wait.agent_name, "tool": wait.name}


def _described(attachments: Sequence[Attachment]) -> list[AttachmentInfo] | None:
    return [AttachmentInfo(each.name, each.media_type, each.size) for each in attachments] or None
