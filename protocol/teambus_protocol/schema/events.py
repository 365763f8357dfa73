"""Events: the public view of a session's log."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from teambus_protocol.schema import changes as c
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Failure, Result, Usage
from teambus_protocol.schema.turns import FunctionStep, ModelStep, Step, ToolStep, Verdict


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Something that happened in a session. `type` says which other fields are set; docs/protocol.md lists them."""

    v: int
    type: str
    team: str
    session_id: str
    task_id: str | None
    id: str
    """Unique in the namespace, for a stored event. Empty for one that is only live."""
    at: float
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
    by: str | None = None
    until: float | None = None
    retry_of: str | None = None
    usage: Usage | None = None
    seconds: float | None = None
    count: int | None = None
    error: Failure | None = None
    result: Result | None = None
    truncated: bool | None = None


def events_of(seq: int, entry: c.Entry) -> list[Event]:
    events: list[Event] = []
    for change in entry.changes:
        for fields in _describe(change):
            fields.setdefault("at", entry.at)
            fields.setdefault("task_id", getattr(change, "task_id", None))
            events.append(Event(v=1, team=entry.team, session_id=entry.session_id, id=f"{seq}.{len(events)}", **fields))
    return events


def _describe(change: c.Change) -> Iterator[Json]:
    def shown(text: str) -> str | None:
        return None if getattr(change, "guarded", False) else text

    match change:
        case c.TurnOpened(turn=turn):
            yield _event("turn_started", agent_name=turn.agent_name, turn=turn.number)
        case c.TurnEnded(agent_name=name, number=number):
            recovery = [_event("recovery", count=change.recoveries)] if change.recoveries else []
            for fields in (*recovery, *_describe_steps(change.steps, change.guarded), _event("turn_finished")):
                yield fields | {"agent_name": name, "turn": number}
        case c.TransferMade():
            yield _event("transfer", from_agent=change.from_agent, to_agent=change.to_agent)
        case c.TaskAccepted(task):
            said: Json = {"truncated": True} if task.parts else {"content": task.message}
            yield _event(
                "task_accepted", task_id=task.task_id, retry_of=task.retry.task_id if task.retry else None, **said
            )
        case c.TaskFinished(result):
            yield _event("task_finished", task_id=result.task_id, agent_name=result.agent_name, result=result)
        case c.ThreadOpened(assignment=work) if work.part != "reasoner":
            yield _event("delegation", from_agent=change.from_agent, to_agent=work.label, content=shown(work.request))
        case c.MemberReturned(response=given):
            content = shown(given.content)
            yield _event("member_response", agent_name=given.agent_name, content=content, error=given.error)
        case c.Reasoned():
            yield _event("reasoning", agent_name=change.agent_name, content=shown(change.content))
        case c.WaitBegan(wait=wait):
            yield _wait_began(wait)
        case c.WaitEnded(wait=wait, verdict=verdict):
            yield _wait_ended(wait, verdict)
        case c.AgentChanged():
            yield _event("agent_changed", from_agent=change.from_agent, to_agent=change.to_agent, reason=change.reason)
        case c.AgentRepointed():
            yield _event("agent_ref_changed", from_agent=change.agent_name, to_agent=change.target.name)
        case c.Emitted():
            yield _event("emit", agent_name=change.agent_name, content=change.content)
        case c.BanSet(banned):
            yield _event("ban" if banned else "unban")
        case c.TaskHeld() | c.TaskStarted() | c.OutputCancelled() | c.SessionBegun() | c.SessionDeleted():
            yield _event(str(change.__struct_config__.tag))


def _event(type: str, **fields: Any) -> Json:
    return {"type": type, **fields}


def _wait_began(wait: c.Wait) -> Json:
    if approval := wait.approval:
        return _event("approval_requested", **_about(approval), arguments=approval.arguments, until=wait.until)
    if question := wait.question:
        return _event("question_asked", question_id=wait.id, agent_name=question.agent_name, content=question.text)
    return _event("sleep_started", tool=wait.sleep, until=wait.until)


def _wait_ended(wait: c.Wait, verdict: Verdict) -> Json:
    if wait.approval:
        decision = {name: getattr(verdict, name) for name in ("approved", "reason", "by", "arguments")}
        return _event("approval_decided", **_about(wait.approval), **decision)
    if wait.question:
        type = "question_withdrawn" if verdict.withdrawn else "question_answered"
        return _event(type, question_id=wait.id, agent_name=wait.question.agent_name, content=verdict.answer)
    return _event("sleep_ended", tool=wait.sleep)


def _about(approval: c.Approval) -> Json:
    return {"approval_id": approval.id, "agent_name": approval.agent_name, "tool": approval.tool}


def _describe_steps(steps: tuple[Step, ...], guarded: bool) -> Iterator[Json]:
    arguments: dict[str, Json] = {}
    for step in steps:
        fields: Json = {"at": step.started, "seconds": step.seconds}
        if not guarded:
            fields["content"] = step.message.content
        match step:
            case ModelStep(message):
                arguments.update((call.id, call.arguments) for call in message.calls if not guarded)
                yield _event("model_call", model=message.model, usage=step.usage, reason=step.rejected, **fields)
            case ToolStep(message) if step.started:  # A team's tool runs no code, and shows as what it brings about.
                fields |= {
                    "call_id": message.call_id,
                    "arguments": None if guarded else arguments.get(message.call_id, step.arguments),
                }
                yield _event("tool_call", tool=message.name, failed=message.error, **fields)
            case FunctionStep():
                yield _event("function_call", failed=step.error is not None, **fields)
