"""Waits. A thread stands still, holding no worker, until a command ends its wait or the wait's time comes."""

from collections.abc import Collection

from teambus.core.decision import Decision
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.turns import Awaited, Verdict

_EXPIRED = Verdict(False, "Its time ran out.", expired=True)
_WITHDRAWN = Verdict(False, "It is no longer needed.", withdrawn=True)


def begin_wait(d: Decision, at: int, agent_name: str, awaited: Awaited) -> None:
    call, until = awaited.call, None if awaited.seconds is None else d.now + awaited.seconds
    id = digest(d.task.id, str(at), call.id, length=16)
    about: Json = {"id": id, "team": d.team.name, "session_id": d.session_id, "task_id": d.task.id}
    match awaited.kind:
        case "approval":
            about |= {"tool": call.name, "arguments": call.arguments, "call_id": call.id}
            approval = c.Approval(**about, agent_name=agent_name, requested_at=d.now, expires_at=until)
            wait = c.Wait(id, call.id, approval, until, parameters=awaited.parameters)
        case "question":
            question = c.Question(**about, agent_name=agent_name, text=awaited.question, asked_at=d.now)
            wait = c.Wait(id, call.id, question=question)
        case "sleep":
            wait = c.Wait(id, call.id, until=until, sleep=call.name)
    d.record(c.WaitBegan(d.task.id, at, wait))


def find_wait(d: Decision, wait_id: str, verdict: Verdict, given_at: float) -> tuple[int, c.Wait]:
    """A verdict that was given in time counts, even if no coordinator was up to take it."""
    is_answer = verdict.answer is not None
    for at, wait in _open_waits(d):
        suits = wait.question if is_answer else wait.approval
        if wait.id == wait_id and suits and not _is_due(wait, given_at or d.now):
            return at, wait
    if is_answer:
        raise InvalidInput(f"The question {wait_id!r} was already answered, or its task has ended.")
    raise InvalidInput(f"The approval {wait_id!r} was already decided, or has expired, or its task has ended.")


def end_wait(d: Decision, at: int, wait: c.Wait, verdict: Verdict) -> None:
    d.record(c.WaitEnded(d.task.id, at, wait, verdict))
    if step := d.thread(at).under_way.get(wait.call_id):
        result = step_results.done(wait.call_id, step, verdict.answer)
        if verdict.withdrawn:
            error = step_results.StepError("raised", "The workflow had cancelled it.", "CancelledError")
            result = step_results.failed(wait.call_id, step, error)
        d.record(c.StepEnded(d.task.id, at, result))


def expire_waits(d: Decision) -> None:
    due = [(at, wait) for at, wait in _open_waits(d) if _is_due(wait, d.now)]
    for at, wait in sorted(due, key=lambda pair: pair[1].until or 0):
        end_wait(d, at, wait, _EXPIRED)


def withdraw_waits(d: Decision, at: int, call_ids: Collection[str]) -> None:
    """Those that a workflow has cancelled."""
    for wait in d.thread(at).waits:
        if wait.call_id in call_ids:
            end_wait(d, at, wait, _WITHDRAWN)


def abandon_waits(d: Decision, threads: Collection[int]) -> None:
    """Those of threads that are about to end. They leave no result, so a retry begins them again."""
    for at, wait in _open_waits(d):
        if at in threads:
            d.record(c.WaitEnded(d.task.id, at, wait, _WITHDRAWN))


def _open_waits(d: Decision) -> list[tuple[int, c.Wait]]:
    return [(at, wait) for at, thread in d.state.threads().items() for wait in thread.waits]


def _is_due(wait: c.Wait, now: float) -> bool:
    return wait.until is not None and now >= wait.until
