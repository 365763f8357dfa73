"""Waits. A thread stands still, holding no worker, until a command ends its wait or the wait's time comes."""

from teambus.core.decision import Decision
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.turns import Verdict


def begin_wait(d: Decision, at: int, agent_name: str, call: ToolCall, seconds: float | None) -> None:
    approval = c.Approval(
        id=digest(d.task.id, call.id, length=16),
        team=d.team.name,
        session_id=d.session_id,
        task_id=d.task.id,
        agent_name=agent_name,
        tool=call.name,
        arguments=call.arguments,
        call_id=call.id,
        requested_at=d.now,
    )
    d.record(c.WaitBegan(d.task.id, at, c.Wait(approval.id, call.id, approval, seconds and d.now + seconds)))


def end_wait(d: Decision, wait_id: str, verdict: Verdict, given_at: float) -> None:
    """A verdict that was given in time counts, even if no coordinator was up to take it."""
    for at, wait in _open_waits(d):
        if wait.id == wait_id and not _is_due(wait, given_at or d.now):
            return d.record(c.WaitEnded(d.task.id, at, wait, verdict))
    raise InvalidInput(f"The approval {wait_id!r} was already decided, or has expired, or its task has ended.")


def expire_waits(d: Decision) -> None:
    for at, wait in _open_waits(d):
        if _is_due(wait, d.now):
            d.record(c.WaitEnded(d.task.id, at, wait, Verdict(False, "Its time ran out.", expired=True)))


def _open_waits(d: Decision) -> list[tuple[int, c.Wait]]:
    return [(at, wait) for at, thread in d.state.threads().items() for wait in thread.waits]


def _is_due(wait: c.Wait, now: float) -> bool:
    return wait.until is not None and now >= wait.until
