"""Listing tasks, newest first."""

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from teambus.client.access import owner_of
from teambus.client.link import Link
from teambus.client.listing import Listing, Page, Search, current_row, page_of, require_index
from teambus.client.pending import commands_in_inbox
from teambus.client.task_follower import ABANDONED_AFTER_SECONDS
from teambus.client.view import read_view
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import PREVIEW_CHARS, Submit, TaskRecord
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import session_key, token
from teambus_protocol.schema.limits import check_labels
from teambus_protocol.schema.options import PRIORITIES
from teambus_protocol.schema.results import TaskStatus, WarningCode
from teambus_protocol.schema.users import NO_USER, may_use, with_user
from teambus_protocol.storage.index import WARNED, Index, TaskRow
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.sealing import remember_sealing_key

MISSES_BEFORE_INDEX = 60
"""A filter that many tasks pass finds them among the latest, sooner than the index could name them all."""
FEW_SESSIONS = 200
"""The tasks of a label that more sessions have are common enough to be found by scanning."""
_UNFINISHED = ("scheduled", "queued", "running", "awaiting_approval", "waiting")


class TaskSummary(Struct, frozen=True):
    task_id: str
    team: str
    session_id: str
    status: str
    message: str
    """Its beginning."""
    at: float
    cursor: int
    """Pass this as `before` to go on from here."""
    warnings: tuple[WarningCode, ...] = ()
    cost: float | None = None
    user_id: str | None = None


@dataclass(frozen=True)
class TaskFilter:
    team: str | None = None
    session_id: str | None = None
    search: Search = field(default_factory=Search)
    status: str | None = None
    warning: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    user_id: str | None = None
    went_wrong: bool = False
    """Only the tasks that failed or have a warning."""

    def __post_init__(self) -> None:
        check_labels(self.labels)
        for what, choices in ("status", get_args(TaskStatus)), ("warning", (*get_args(WarningCode), WARNED)):
            if (given := getattr(self, what)) not in (None, *choices):
                raise InvalidInput(f"There is no {what} {given!r}. Choose from: {', '.join(choices)}.")

    def keys(self) -> str:
        return ".".join(ALL if part is None else token(part) for part in (self.team, self.session_id))

    def tags(self) -> list[str]:
        status = self.status if self.status in ("failed", "cancelled") else None
        return [*filter(None, [status, self.warning])]

    def takes(self, task: TaskSummary) -> bool:
        statuses = (None, task.status, "waiting") if task.status == "awaiting_approval" else (None, task.status)
        warnings = (None, WARNED, *task.warnings) if task.warnings else (None,)
        if self.went_wrong and not (task.status == "failed" or task.warnings):
            return False
        return self.status in statuses and self.warning in warnings


async def tasks(link: Link, wanted: TaskFilter, before: int | None) -> Listing[TaskSummary]:
    search, misses = await _TaskSearch.begin(link, wanted), 0
    store, names = search.store, search.store.names
    async for stored in store.scan_backwards(names.sessions, names.task(None), before):
        yield (summary := await search.summary_of(stored)) or stored.seq
        misses = 0 if summary else misses + 1
        if misses == MISSES_BEFORE_INDEX and (found := await search.candidates()) is not None:
            for seq in sorted((seq for seq in found if seq < stored.seq), reverse=True):
                if record := await store.get(names.sessions, seq):
                    yield await search.summary_of(record) or seq
            return


async def task_page(link: Link, wanted: TaskFilter, before: int | None) -> Page[TaskSummary]:
    """Returns a page of tasks. Those that match only by their ids come last."""
    store = await link.store()
    search = wanted.search
    page = await page_of(tasks(link, wanted, before))
    rows = sorted(page.rows, key=lambda row: search.in_ids(row.task_id, row.session_id) > search.in_text(row.message))
    if search.query and not before and page.before:  # A task's exact id is found at once, however old it is.
        named = await store.last(store.names.sessions, store.names.task(search.query))
        if (
            named
            and named.seq < page.before
            and (row := await (await _TaskSearch.begin(link, wanted)).summary_of(named))
        ):
            rows.append(row)
    return replace(page, rows=rows)


@dataclass(frozen=True)
class _TaskSearch:
    store: Store
    wanted: TaskFilter
    labelled: set[tuple[str, int]]
    """The sessions with the wanted labels and user, as the index names them."""

    @classmethod
    async def begin(cls, link: Link, wanted: TaskFilter) -> "_TaskSearch":
        await require_index(store := await link.store())
        labels = with_user(wanted.labels, wanted.user_id)
        labelled = await Index(store).labelled_sessions(labels, wanted.team) if labels else set()
        return cls(store, wanted, labelled)

    @functools.cached_property
    def _labelled_keys(self) -> set[str]:
        return {key for key, _ in self.labelled}

    async def summary_of(self, stored: Stored) -> TaskSummary | None:
        """Returns the summary of the task with this record, if it is wanted."""
        seq, store, wanted = stored.seq, self.store, self.wanted
        try:
            record = codec.decode(stored.data, TaskRecord)
        except Undecodable:
            return None
        if wanted.team not in (None, record.team) or wanted.session_id not in (None, record.session_id):
            return None
        if wanted.labels and not await self._has_labels(record.key):
            return None
        if wanted.user_id is not None and not await self._is_of_user(record, wanted.user_id):
            return None
        remember_sealing_key(store, seq, record.sealing_key)
        row = await Index(store).task(record.key, seq)
        text = (row and row.preview) or await self._message(seq, record)
        is_found = wanted.search.in_text(text) or wanted.search.in_ids(record.task_id, record.session_id)
        if not (is_found or await self._is_found_in_log(seq, record, row, text)):
            return None
        if (ended := row or await _without_a_row(store, seq, record)) is None:
            return None
        status, warnings, cost = (
            (ended, (), None) if isinstance(ended, str) else (ended.status, ended.warnings, ended.cost)
        )
        where = record.task_id, record.team, record.session_id
        user_id = row.user_id if row else await owner_of(store, record.key) or None
        if not may_use(user_id or NO_USER, record.user_id):  # It was refused, as another user's.
            user_id = None
        task = TaskSummary(*where, status, text[:PREVIEW_CHARS], record.at, seq, warnings, cost, user_id)
        return task if wanted.takes(task) else None

    async def _is_found_in_log(self, seq: int, record: TaskRecord, row: TaskRow | None, beginning: str) -> bool:
        """Searches what a row does not hold: the rest of a long message, and the messages that joined the task."""
        said = [await self._message(seq, record) if len(beginning) == PREVIEW_CHARS else beginning]
        if row is None or row.was_corrected:
            said += (await read_view(self.store, seq, record)).corrections
        return self.wanted.search.in_text("\n".join(said))

    async def _is_of_user(self, record: TaskRecord, user_id: str) -> bool:
        if record.user_id is not None:
            return record.user_id == user_id
        is_possible = user_id == NO_USER or record.key in self._labelled_keys
        return is_possible and await owner_of(self.store, record.key) == user_id

    async def _has_labels(self, key: str) -> bool:
        return key in self._labelled_keys and (key, (await current_row(self.store, key)).deletions) in self.labelled

    async def _message(self, seq: int, record: TaskRecord) -> str:
        """Returns the task's message as the log has it, or else as it was sent, unless a policy will rewrite it."""
        if accepted := (await read_view(self.store, seq, record, until=lambda view: view.accepted)).accepted:
            return await _beginning_of(self.store, accepted)
        if not (await Registry(self.store).stored_roster(record.team)).defined.policy.rewrites_input:
            async for _, action in commands_in_inbox(self.store, record.key):
                if isinstance(action, Submit) and action.record == seq:
                    return await _beginning_of(self.store, action)
        return (await read_view(self.store, seq, record, until=lambda view: view.accepted)).message or ""

    async def candidates(self) -> set[int] | None:
        """Returns the records of the only tasks that can be wanted, or None if the index cannot tell."""
        store, wanted = self.store, self.wanted
        index, keys = Index(store), wanted.keys()
        if (wanted.labels or wanted.user_id) and len(self.labelled) <= FEW_SESSIONS:
            return {record for key in self._labelled_keys for record in await index.tasks_of(key)}
        if tags := wanted.tags():
            return set.intersection(*[await index.tagged_tasks(tag) for tag in tags])
        if wanted.went_wrong:
            return await index.tagged_tasks("failed") | await index.tagged_tasks(WARNED)
        if wanted.status in _UNFINISHED:
            busy = await _busy_sessions(store, keys, with_waits=wanted.status != "running")
            accepted = {seq for key in busy for seq in (await load(store, key)).state.unfinished().values()}
        elif keys != "*.*":
            accepted = await index.tasks_of(keys)
        else:
            return None
        return accepted | {
            action.record async for _, action in commands_in_inbox(store, keys) if isinstance(action, Submit)
        }


async def _beginning_of(store: Store, task: Submit) -> str:
    """Of a message that is stored in parts, only the first chunk is read."""
    chunk = await store.get(task.parts[0].stream, task.parts[0].seqs[0]) if task.parts else None
    return task.message + (chunk.data[: 4 * PREVIEW_CHARS].decode(errors="ignore") if chunk else "")


async def _busy_sessions(store: Store, keys: str, *, with_waits: bool) -> set[str]:
    """Returns the keys of sessions that have something in a queue or wait for a person, as any unfinished task does."""
    names = store.names
    turns = await store.subjects(names.turns, names.turns_of(key=keys))
    busy = {key for key, _ in map(names.turn_in, turns)}
    for pattern in (names.inbox(keys), *(names.ticket(keys, each) for each in ((ALL,) if with_waits else PRIORITIES))):
        busy |= {names.key_in(subject) for subject in await store.subjects(names.inboxes, pattern)}
    waiting = await Index(store).waiting_sessions() if with_waits else ()
    return busy | {session_key(team, session_id) for team, session_id in waiting}


async def _without_a_row(store: Store, seq: int, record: TaskRecord) -> TaskRow | str | None:
    """Returns the row that the task will get, or its status if it has not ended.

    None if its message joined another, or if it is only an id: its submitter died, or the store lost its message.
    """
    is_old = record.at < time.time() - ABANDONED_AFTER_SECONDS
    cannot_come = is_old and not await store.last(store.names.inboxes, store.names.inbox(record.key))
    view = await read_view(store, seq, record)
    if view.joined or (cannot_come and not view.accepted):
        return None
    return TaskRow.of(view.result) if view.result else view.status
