"""Sending a signal to a workflow's task."""

import time
from typing import Any

from teambus.client.link import Link
from teambus.client.pending import state_and_commands
from teambus.client.view import read_view
from teambus.core.signals import check_room_for
from teambus_protocol.schema.commands import Cancel, Signal, Submit, TaskRecord
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.values import as_json_text


def new_signal(task_id: str, name: str, value: Any, key: str | None) -> Signal:
    name = check_id("signal's name", name)
    key = new_id() if key is None else check_id("signal's key", key)
    return Signal(task_id, name, as_json_text("signal's value", value), digest(name, key, length=16), time.time())


async def send_signal(link: Link, seq: int, record: TaskRecord, signal: Signal) -> None:
    """Stores the signal, unless one with its key has been. Raises `InvalidInput` if the task cannot take it."""
    if not (await link.team(record.team)).has_workflow():
        raise InvalidInput(f"The team {record.team!r} is no workflow, so its task {record.task_id!r} takes no signals.")
    try:
        if await _is_new(link, record, signal):
            await link.command(record.team, record.session_id, signal, can_wait=True)
    except InvalidInput:
        if signal.key not in (await read_view(await link.store(), seq, record)).signal_keys:
            raise


async def _is_new(link: Link, record: TaskRecord, signal: Signal) -> bool:
    """Raises what the coordinator would. It has the last word, but a mistake must be told even while none is up."""
    state, actions = await state_and_commands(await link.store(), record.key)
    task_id = signal.task_id
    on_the_way = [action for action in actions if isinstance(action, Signal) and action.task_id == task_id]
    if signal.key in (*state.signal_keys.get(task_id, ()), *(each.key for each in on_the_way)):
        return False
    is_submitted = any(isinstance(action, Submit) and action.task_id == task_id for action in actions)
    is_cancelled = any(isinstance(action, Cancel) and action.task_id == task_id for action in actions)
    if is_cancelled or not (is_submitted or task_id in state.unfinished()):
        raise InvalidInput(f"The task {task_id!r} has ended, so the signal was not taken.")
    if state.memory.banned:
        raise InvalidInput("The session is banned, so the signal was not taken.")
    check_room_for(signal, (*state.signals, *on_the_way))
    return True
