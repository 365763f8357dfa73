"""Filing tasks and sessions under their tags.

Markers are written before the entry that calls for them. So no crash can leave one out, and an erasure by label misses
no session.
"""

from teambus.core.state import UNSTORED, State
from teambus_protocol.schema import changes as c
from teambus_protocol.storage.index import Index, TaskRow, label_tags
from teambus_protocol.storage.session_log import SessionLog


async def tag(log: SessionLog, state: State, entry: c.Entry) -> None:
    """`state` is the one before the entry."""
    store, index = log.store, Index(log.store)
    for change in entry.changes:
        match change:
            case c.TaskAccepted(task):
                await index.tag_task(task.record, label_tags(state.memory.labels | task.labels))
                if new := label_tags(dict(task.labels.items() - state.memory.labels.items())):
                    await index.tag_session(state.incarnation(log.key), new)
                    if state.highest_record:
                        await _tag_earlier_tasks(log, new)
            case c.SessionBegun(past):
                await index.tag_session(state.incarnation(log.key), label_tags(past.memory.labels))
            case c.TaskFinished(result) if tags := TaskRow.of(result, UNSTORED).tags():
                if record := await store.last(store.names.sessions, store.names.task(result.task_id)):
                    await index.tag_task(record.seq, tags)


async def _tag_earlier_tasks(log: SessionLog, tags: list[str]) -> None:
    async for _, entry in log.read():
        for change in entry.changes:
            if isinstance(change, c.TaskAccepted):
                await Index(log.store).tag_task(change.task.record, tags)
