"""Storing a notice for each task that an entry ends, and finding its result again.

A notice holds no text. It points to the entry, which it is stored before, and so it may point to one that never came.
"""

from collections.abc import Iterator

from teambus.coordinator.filing import endings_in
from teambus.core.state import State
from teambus_protocol.schema import changes as c, codec
from teambus_protocol.schema.results import Failure, Result, TaskWarning
from teambus_protocol.schema.triggers import Notice
from teambus_protocol.storage.session_log import SessionLog

_ERASED = "The task's session was deleted, so its text is gone."


async def store_notices(log: SessionLog, state: State, entry: c.Entry) -> None:
    """`state` is the one before the entry."""
    for record, result in _results_in(state, entry):
        notice = Notice(entry.previous, record, _without_text(result))
        await log.store.append(log.store.names.notice(log.key), codec.encode(notice))


async def result_for(log: SessionLog, notice: Notice) -> Result | None:
    """For a notice whose log has gone on. None if it did so with an entry that did not end the task."""
    async for _, entry in log.read(notice.after):
        if c.deletion_in(entry.changes):
            return notice.without_text
        for change in entry.changes if entry.previous == notice.after else ():
            if isinstance(change, c.TaskFinished) and change.result.task_id == notice.task_id:
                return change.result
    return None


def _results_in(state: State, entry: c.Entry) -> Iterator[tuple[int, Result]]:
    for record, _, result in endings_in(state, entry):
        yield record, result
    for task_id, record in state.unfinished().items() if c.deletion_in(entry.changes) else ():
        yield record, Result(status="cancelled", task_id=task_id, session_id=entry.session_id)


def _without_text(result: Result) -> Result:
    return Result(
        status=result.status,
        task_id=result.task_id,
        session_id=result.session_id,
        usage=result.usage,
        trigger=result.trigger,
        error=Failure(result.error.code, _ERASED) if result.error else None,
        warnings=[TaskWarning("not_stored", _ERASED)],
    )
