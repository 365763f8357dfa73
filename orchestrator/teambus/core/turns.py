"""How a turn ends: by its worker's report, or because the coordinator stops it."""

from typing import Any

from msgspec.structs import replace

from teambus.core.calls import close_calls
from teambus.core.decision import Close, Closed, Decision
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.schema.messages import unanswered
from teambus_protocol.schema.steps import in_call_order, limited_to, messages_of


def end_turn(d: Decision, thread_id: int, work: Closed, **reported: Any) -> None:
    """Records what a turn did. `reported` are further fields of `TurnEnded`, which depend on how it ended."""
    thread = d.thread(thread_id)
    turn, steps, cut_off = thread.turn, tuple(work.steps), work.cut_off
    assert turn
    if turn.context_keys is not None:
        steps = tuple(limited_to(turn.context_keys, step) for step in steps)
    if has_lost_steps := work.has_lost_steps or turn.journal_may_be_gone(d.now):
        calls = unanswered((*thread.messages, *messages_of(steps)))
        possible = (
            CodeCall(call_id=call.id, name=call.name, arguments=call.arguments, presumed=True) for call in calls
        )
        cut_off = tuple({call.call_id: call for call in (*possible, *cut_off)}.values())
    d.record(
        c.TurnEnded(
            d.task.id,
            thread_id,
            turn.number,
            turn.agent_name,
            steps,
            guarded=d.task.guarded,
            cut_off=cut_off,
            has_lost_steps=has_lost_steps,
            **reported,
        )
    )


def stop_turns(d: Decision, threads: list[int]) -> list[int]:
    """Stops whatever turns these threads have open, keeps what those had done, and returns the threads that had one."""
    turns = {thread_id: turn for thread_id in threads if (turn := d.thread(thread_id).turn)}
    if numbers := tuple(turn.number for turn in turns.values()):
        for thread_id, closed in zip(turns, d.ask(Close(numbers)), strict=True):
            steps = in_call_order(closed.steps, d.thread(thread_id).messages)
            open_for = max(d.now - turns[thread_id].opened, 0)
            end_turn(d, thread_id, replace(closed, steps=list(steps)), stopped_after=open_for)
            if closed.has_lost_steps:
                d.task_with_lost_steps = d.task.id
    return list(turns)


def cut_turns(d: Decision, threads: list[int], why: str) -> None:
    """Stops the threads' turns, and closes the calls that those leave without a result."""
    for thread_id in stop_turns(d, threads):
        close_calls(d, thread_id, why)
