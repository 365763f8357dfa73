"""Following a session with a view of each of its tasks."""

from collections.abc import AsyncGenerator

from teambus.client.events import EventMaker, check_cursor
from teambus.client.follow import follow
from teambus.client.view import TaskView, task_of
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.events import Event

News = tuple[list[TaskView], list[Event]]


async def watch_session(store: Store, key: str, cursor: Cursor) -> AsyncGenerator[News, None]:
    """Yields the views that have changed, with the events after the cursor.

    While it reads the past, it gives a view only when its task has ended. It gives the others once it has caught up.
    """
    await check_cursor(store, cursor)
    maker, views, resumed_at = EventMaker(store, cursor), _Views(), cursor.seq
    async with follow(store, key, detailed=True) as feed:
        async for news in feed:
            ended = []
            if isinstance(news, tuple):
                seq, entry = news
                ended = views.note(seq, entry)
                if seq < resumed_at:
                    ended = []
            is_reading_the_past = isinstance(news, tuple) and feed.behind
            changed = [*ended, *([] if is_reading_the_past else views.take_changed())]
            if (events := await maker.events(news)) or changed:
                yield changed, events


class _Views:
    """The views of a session's unfinished tasks."""

    def __init__(self) -> None:
        self._open: dict[str, TaskView] = {}
        self._changed: dict[str, TaskView] = {}

    def note(self, seq: int, entry: c.Entry) -> list[TaskView]:
        """Moves on by one entry, and returns the views of the tasks that it ends."""
        if c.deletion_in(entry.changes):
            self._open, self._changed = {}, {}
            return []
        for task in (change.task for change in entry.changes if isinstance(change, c.TaskAccepted)):
            record = TaskRecord(task.task_id, entry.team, entry.session_id, "", task.at or entry.at)
            self._open[task.task_id] = TaskView(task.record, record)
        ended = []
        for task_id in dict.fromkeys(filter(None, map(task_of, entry.changes))):
            if view := self._open.get(task_id):
                view.note(seq, entry)
                self._changed[task_id] = view
                if view.result or view.joined:
                    del self._open[task_id], self._changed[task_id]
                if view.result:
                    ended.append(view)
        return ended

    def take_changed(self) -> list[TaskView]:
        changed, self._changed = self._changed, {}
        return list(changed.values())
