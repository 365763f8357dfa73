"""Opening and ending the calls that wait, and closing the calls that will never end."""

from collections.abc import Collection

from msgspec.structs import replace

from teambus.core.decision import Decision
from teambus.core.kinds.base import labelled
from teambus_protocol.schema import changes as c, step_results
from teambus_protocol.schema.calls import (
    AnyWait,
    ApprovalWait,
    CodeCall,
    MemberCall,
    OpenCall,
    QuestionWait,
    SignalWait,
    Verdict,
    is_asyncio_timer,
)
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import ToolCall, ToolMessage, unanswered
from teambus_protocol.schema.results import MemberResponse, TaskWarning

_EXPIRED = Verdict(False, "Its time ran out.", expired=True)
_WITHDRAWN = Verdict(False, "It is no longer needed.", withdrawn=True)


def begin_wait(d: Decision, thread_id: int, agent_name: str, wait: AnyWait) -> None:
    wait = replace(
        wait,
        id=digest(d.task.id, str(thread_id), wait.call_id, length=16),
        team=d.team.name,
        session_id=d.session_id,
        task_id=d.task.id,
        agent_name=agent_name,
        user_id=d.task.options.user_id,
        began=d.now,
        until=wait.until if wait.seconds is None else d.now + wait.seconds,
    )
    d.record(c.CallOpened(d.task.id, thread_id, wait))


def find_wait(d: Decision, wait_id: str, verdict: Verdict, given_at: float) -> tuple[int, AnyWait]:
    """Returns the open wait that a verdict is for, and its thread.

    A verdict that was given in time counts, even if no coordinator was up to take it.
    """
    is_answer = verdict.answer is not None
    for thread_id, wait in _open_waits(d):
        suits = wait.is_for_a_person and isinstance(wait, QuestionWait) == is_answer
        if wait.id == wait_id and suits and not is_due(wait, given_at or d.now):
            return thread_id, wait
    if is_answer:
        raise InvalidInput(f"The question {wait_id!r} was already answered, or its task has ended.")
    raise InvalidInput(f"The approval {wait_id!r} was already decided, or has expired, or its task has ended.")


def end_wait(d: Decision, thread_id: int, wait: AnyWait, verdict: Verdict, signal_value: str = "") -> None:
    d.record(c.CallEnded(d.task.id, thread_id, wait, verdict))
    if not wait.is_step:
        return
    if isinstance(wait, SignalWait):
        result = step_results.signal(wait.call_id, wait.name, signal_value)
    elif is_asyncio_timer(wait):
        result = step_results.timers_due(wait.call_id, wait.until or 0)
    else:
        result = step_results.done(wait.call_id, wait.name, verdict.answer)
    d.record(c.StepEnded(d.task.id, thread_id, result))


def expire_waits(d: Decision, up_to: float) -> None:
    due = [(thread_id, wait) for thread_id, wait in _open_waits(d) if is_due(wait, up_to)]
    for thread_id, wait in sorted(due, key=lambda pair: pair[1].until or 0):
        end_wait(d, thread_id, wait, _EXPIRED)


def withdraw_wait(d: Decision, thread_id: int, wait: AnyWait) -> None:
    """Ends a wait that nobody waits for. It leaves no result, so whoever comes to it later begins it again."""
    d.record(c.CallEnded(d.task.id, thread_id, wait, _WITHDRAWN))


def abandon_waits(d: Decision, threads: Collection[int]) -> None:
    """Withdraws the waits of threads that cannot go on with them."""
    for thread_id, wait in _open_waits(d):
        if thread_id in threads:
            withdraw_wait(d, thread_id, wait)


def close_calls(d: Decision, thread_id: int, why: str, *, only: list[ToolCall] | None = None) -> None:
    """Gives a result to each call of the last reply that has none, since no model server accepts a call without."""
    thread = d.thread(thread_id)
    if calls := unanswered(thread.messages) if only is None else only:
        results = (_closing_result(call, thread.calls.get(call.id), why) for call in calls)
        d.record(c.MessagesAdded(d.task.id, thread_id, tuple(results)))


def warn_of_approved_calls(d: Decision, threads: list[int]) -> None:
    """Their task may yet end well, and whoever approved them must not take that to mean that they ran."""
    for call in [call for thread_id in threads for call in d.thread(thread_id).calls.values()]:
        if isinstance(call, ApprovalWait) and call.verdict and call.verdict.approved:
            message = f"The tool {call.name} was approved, and was not run, because its agent was stopped first."
            d.record(c.Warned(d.task.id, TaskWarning("not_run", message)))


def responses_to(call: MemberCall) -> list[MemberResponse]:
    """The members' answers as their leader is told them, in the order in which they were asked.

    A leader that hears only of a failure may ask again, so it also hears what the member had done by then.
    """
    responses = []
    for returned in sorted(call.returned, key=lambda returned: returned.thread):
        response = returned.response
        if response.error and returned.tools_run:
            told = (
                f"It had already used {', '.join(returned.tools_run)}, which may have taken effect. Do not repeat that."
            )
            response = replace(response, error=replace(response.error, message=f"{response.error.message} {told}"))
        responses.append(response)
    return responses


def _closing_result(call: ToolCall, record: OpenCall | None, why: str) -> ToolMessage:
    if isinstance(record, MemberCall) and record.returned:
        others = f"\n\nOthers did not finish, because {why}. Their outcome is unknown." if record.threads else ""
        return ToolMessage(call.id, call.name, labelled(responses_to(record)) + others)
    if record and record.verdict and record.verdict.answer is not None:
        return ToolMessage(call.id, call.name, record.verdict.answer)
    cause = f"This call did not finish, because {why}."
    if isinstance(record, CodeCall | MemberCall):
        return ToolMessage(call.id, call.name, f"{cause} Its outcome is unknown.", error=True)
    return ToolMessage(call.id, call.name, f"{cause} It was not run.", error=True, kind="not_run")


def _open_waits(d: Decision) -> list[tuple[int, AnyWait]]:
    return [(thread_id, wait) for thread_id, thread in d.state.threads().items() for wait in thread.waits()]


def is_due(wait: AnyWait, now: float) -> bool:
    return wait.until is not None and now >= wait.until
