"""What a person needs beside a task's summary: why it went wrong or stands still, its labels, and who sent it."""

import anyio
from msgspec.structs import asdict

from teambus.client.link import Link
from teambus.client.listing import Page, current_row
from teambus.client.task_listing import TaskSummary
from teambus.client.view import TaskView, read_view
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.text import one_line
from teambus_protocol.storage.inbox import record_at

CAUSE_CHARS = 300
_ENDED = ("done", "failed", "cancelled")


class TaskDetails(TaskSummary, frozen=True, kw_only=True):
    cause: str = ""
    """Its error or its first warning or, if it has not ended, what it waits for."""
    is_held_up: bool = False
    """It has begun, and waits for something that should be there: a coordinator, a worker, a model or room."""
    labels: dict[str, str] = {}
    """Its session's."""
    trigger: str | None = None
    retry_of: str | None = None


async def with_details(link: Link, page: Page[TaskSummary]) -> Page[TaskDetails]:
    async def detailed(task: TaskSummary) -> TaskDetails | None:
        try:
            return await _detailed(link, task)
        except Undecodable:  # Its session is being erased.
            return None

    try:
        rows = await anyio.amap(detailed, page.rows)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return Page([row for row in rows if row], page.before, page.timed_out)


async def _detailed(link: Link, task: TaskSummary) -> TaskDetails | None:
    store = await link.store()
    if not (record := await record_at(store, task.cursor)):
        return None
    ended_well = task.status in ("done", "cancelled") and not task.warnings
    view = await read_view(store, task.cursor, record, until=lambda view: ended_well and view.accepted)
    cause = "" if ended_well else await _cause(link, view)
    row = await current_row(store, record.key)
    labels = row.labels if (row.user_id or None) == task.user_id else {}  # It may have been refused as a stranger's.
    retry = view.accepted.retry if view.accepted else None
    return TaskDetails(
        **asdict(task),
        cause=cause,
        is_held_up=task.status not in _ENDED and await _is_held_up(link, view),
        labels=labels,
        trigger=view.trigger,
        retry_of=retry.task_id if retry else None,
    )


async def _is_held_up(link: Link, view: TaskView) -> bool:
    delays = await link.delays()
    return view.started and await delays.find(view.team, list(view.turns.values()), [], view.held, False) is not None


async def _cause(link: Link, view: TaskView) -> str:
    if view.result:
        problem = view.result.error or next(iter(view.result.warnings), None)
        return one_line(problem.message, CAUSE_CHARS) if problem else ""
    is_queued = bool(view.accepted) and not view.started
    delays = await link.delays()
    delay = await delays.find(view.team, list(view.turns.values()), view.waits, view.held, is_queued, view.start_at)
    if delay is None:
        return ""
    reason, _, _command_that_ends_it = delay[1].partition(": `teambus ")
    return f"Waiting for {reason}"
