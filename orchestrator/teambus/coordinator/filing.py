"""Filing tasks and sessions in the index.

Markers are written before the entry that calls for them. So no crash can leave one out, and an erasure by label misses
no session. How a task ended is written after its entry, and a listing that finds it missing reads the log.
"""

from collections.abc import Iterator

from teambus.core.state import ROOT, State
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import SessionRef
from teambus_protocol.schema.ids import is_unnamed
from teambus_protocol.schema.messages import corrections_in
from teambus_protocol.schema.results import Result
from teambus_protocol.schema.users import USER_LABEL, with_user
from teambus_protocol.storage.index import Index, TaskRow, label_tags
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.storage.usage import UsageStore


async def file_before(log: SessionLog, state: State, entry: c.Entry) -> None:
    """`state` is the one before the entry."""
    index, known = Index(log.store), with_user(state.memory.labels, state.owner).items()
    for change in entry.changes:
        if isinstance(change, c.TaskAccepted):
            await index.put_task(log.key, change.task.record, None)
        new = [label for label in c.labels_in(change) if label not in known]
        await index.tag_session(state.incarnation(log.key), label_tags(new))
        if (user_id := dict(new).get(USER_LABEL)) and not is_unnamed(entry.team):
            await UsageStore(log.store).keep_name(entry.team, user_id)
    for record, row in _endings(state, entry):
        await index.tag_task(record, row.tags())


async def mark_new_waits(log: SessionLog, before: State, after: State, entry: c.Entry) -> None:
    """Called before the entry is stored, so that whoever reads of a wait in the log also finds it in the listings."""
    known = {wait.id for wait in before.waits()}
    for wait in after.waits():
        if wait.has_marker and wait.id not in known:
            await Index(log.store).mark_wait(wait.id, SessionRef(entry.team, entry.session_id, entry.previous))


async def file_after(log: SessionLog, state: State, entry: c.Entry) -> None:
    for record, row in _endings(state, entry):
        await Index(log.store).put_task(log.key, record, row)


def _endings(state: State, entry: c.Entry) -> Iterator[tuple[int, TaskRow]]:
    for record, said, result in endings_in(state, entry):
        yield record, TaskRow.of(result, said, entry.user_id)


def endings_in(state: State, entry: c.Entry) -> Iterator[tuple[int, list[str], Result]]:
    """Yields the record, the message with its corrections, and the result of each task that the entry ends."""
    for result in (change.result for change in entry.changes if isinstance(change, c.TaskFinished)):
        accepted = (change.task for change in entry.changes if isinstance(change, c.TaskAccepted))
        tasks = {task.task_id: (task.record, [task.message]) for task in (*accepted, *state.unstarted())}
        if running := state.task:
            request, *later = running.threads[ROOT].messages
            tasks[running.id] = running.record, [request.content, *corrections_in(later)]
        yield *tasks[result.task_id], result
