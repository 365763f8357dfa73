"""Submitting a task that goes on from a failed one. Its id follows from that one's, so two retries are one task."""

import time

from msgspec.structs import replace

from teambus.client.link import Link
from teambus.core.retry import FailedTaskState
from teambus_protocol.bus.jetstream import MAKE_ROOM, Conflict
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import TaskFinished
from teambus_protocol.schema.commands import Retry, Submit, TaskRecord, retry_id_of
from teambus_protocol.schema.errors import InvalidInput, StoreFull, TaskConflict
from teambus_protocol.schema.nesting import in_a_turn
from teambus_protocol.schema.text import cut
from teambus_protocol.storage.inbox import find_claim
from teambus_protocol.storage.sealing import new_sealing_key
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.tracing import callers_trace


def retry_id(failed: Submit) -> str:
    return retry_id_of(*_line_of(failed))


def retry_of(failed: Submit, record: int, *, has_started: bool) -> Submit:
    """Returns the task that goes on from a failed one.

    A retry that never started, since it was cancelled or refused, has left things as its own forerunner did.
    """
    origin, number = _line_of(failed)
    source = Retry(failed.task_id, record, origin, number)
    if failed.retry and not has_started:
        source = replace(failed.retry, number=number)
    context = {} if has_started else failed.options.context  # Tools may have changed it since.
    options = replace(failed.options, context=context, labels={}, nested=in_a_turn.get(), trace=callers_trace())
    options = replace(options, when_busy="queue")
    return replace(failed, task_id=retry_id(failed), retry=source, options=options)


async def refuse_after_clean_up(link: Link, failed: TaskRecord, task: Submit) -> None:
    """Raises `InvalidInput` if the task would go on with a workflow that ran steps after it had failed."""
    assert task.retry
    state = FailedTaskState(task.retry.task_id)
    async for seq, entry in SessionLog(await link.store(), failed.key).read(task.retry.record):
        state.take(seq, entry)
        if any(isinstance(each, TaskFinished) and each.result.task_id == task.retry.task_id for each in entry.changes):
            break
    if steps := state.steps_after_failure():
        raise InvalidInput(
            f"The task {task.retry.task_id!r} was not retried, since these steps ran after it had failed or been "
            f"stopped: {cut(', '.join(map(repr, steps)), 500)}. They may have undone what a retry would build on. "
            "Submit a new task, or if they undid nothing, use retry(force=True) or --force."
        )


async def submit_retry(link: Link, failed: TaskRecord, task: Submit) -> tuple[int, TaskRecord]:
    """Stores a retry, and returns its record. If an earlier caller did too, the coordinator ignores one copy."""
    if not await link.has_room_for(len(task.message)):
        raise StoreFull(f"The bus's store is full, so this was not accepted. {MAKE_ROOM}, then try again.")
    store = await link.store()
    names = store.names
    known_by = f"retry {failed.task_id}"
    record = replace(failed, task_id=task.task_id, digest=known_by, at=time.time(), sealing_key=new_sealing_key())
    try:
        seq = await store.append_after(names.sessions, names.task(task.task_id), codec.encode(record), 0)
    except Conflict:
        claimed = await find_claim(store, task.task_id)
        if not (claimed and claimed.record) or claimed.record.digest != record.digest:
            raise TaskConflict(f"The retry needs the id {task.task_id!r}, which another task has.") from None
        seq = claimed.seq
    await link.enqueue(record.team, record.session_id, replace(task, record=seq, at=record.at))
    return seq, record


def _line_of(failed: Submit) -> tuple[str, int]:
    """Returns the first task, and the number of the next retry."""
    return (failed.retry.origin, failed.retry.number + 1) if failed.retry else (failed.task_id, 1)
