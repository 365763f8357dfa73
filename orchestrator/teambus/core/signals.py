"""Signals: values that are sent to a task from outside, and kept until one of its workflows receives them."""

from collections.abc import Iterable

from msgspec.structs import replace

from teambus.core.calls import end_wait
from teambus.core.decision import Decision
from teambus.core.policy import passed, refusal
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.calls import SignalWait, Verdict
from teambus_protocol.schema.commands import Signal
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import MAX_BODY_BYTES, MAX_WAITING_SIGNALS
from teambus_protocol.schema.values import is_json


def accept_signal(d: Decision, signal: Signal) -> None:
    """Keeps a signal, drops a repeat, or raises `InvalidInput`."""
    if signal.key in d.state.signal_keys.get(signal.task_id, ()):
        return
    if signal.task_id not in d.state.unfinished():
        raise InvalidInput(f"The task {signal.task_id!r} has ended, so the signal was not taken.")
    if d.state.memory.banned:
        raise InvalidInput("The session is banned, so the signal was not taken.")
    check_room_for(signal, d.state.signals)
    if (value := passed(d, "input", signal.value)) is None:
        raise InvalidInput(refusal(d, "input", d.rewritten("input", signal.value)).message)
    if value != signal.value and not is_json(value):
        raise InvalidInput("The team's policy rewrote the signal into text that is not JSON, so it was not taken.")
    d.record(c.SignalAccepted(signal.task_id, replace(signal, value=value)))


def check_room_for(signal: Signal, others: Iterable[Signal]) -> None:
    waiting = [signal, *(other for other in others if other.task_id == signal.task_id)]
    if len(waiting) > MAX_WAITING_SIGNALS or sum(len(each.value) for each in waiting) > MAX_BODY_BYTES:
        raise InvalidInput(
            f"A task keeps at most {MAX_WAITING_SIGNALS:,} signals that it has not received, of 16 MiB together, so "
            f"this one was not taken. Send it again once the task {signal.task_id!r} has received some."
        )


def deliver_signal(d: Decision) -> bool:
    """Ends one wait for which a signal has come, and says whether there was one."""
    for thread_id, thread in d.state.threads().items() if d.state.signals else ():
        for wait in thread.waits():
            if isinstance(wait, SignalWait) and (signal := d.state.next_signal(wait)):
                end_wait(d, thread_id, wait, Verdict(True), signal.value)
                return True
    return False
