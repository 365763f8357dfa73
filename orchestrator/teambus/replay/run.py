"""Replaying the tasks of an export, or a choice of those on a bus."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from teambus.client.link import Link
from teambus.client.task_listing import TaskFilter, TaskSummary, tasks
from teambus.core.state import State
from teambus.local.loop import first_error
from teambus.replay.cast import Cast, opened_cast
from teambus.replay.compare import ReplayRow, compared
from teambus.replay.driver import TaskReplay
from teambus.replay.export import export_lines, read_export
from teambus.replay.playback import recordings_in
from teambus.replay.stored import ScratchStore, StoredSession, copy_session
from teambus.serve.plan import Plan
from teambus_protocol.schema import codec
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.commands import TaskRecord
from teambus_protocol.schema.errors import NotFound
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.inbox import find_claim
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.session_log import SessionLog

SESSIONS_AT_ONCE = 4


@dataclass(frozen=True)
class Selection:
    task_id: str | None = None
    session_id: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    limit: int = 100
    """Of the latest tasks; 0 is all. A workflow's unfinished tasks come on top, since a deploy could break any."""


async def export_session(url: str | None, team: str, session_id: str) -> list[str]:
    async with contextlib.aclosing(Link(url)) as link:
        store = await link.store()
        session = await copy_session(store, await Registry(store).roster(team), session_id)
    if not session.messages:
        raise NotFound(f"The team {team!r} has no session {session_id!r}. `teambus session list` shows those it has.")
    return list(export_lines(session))


async def replay_file(plan: Plan, path: Path, *, recorded: bool, task_id: str | None = None) -> list[ReplayRow]:
    session = read_export(path)
    async with opened_cast(plan, recorded=recorded) as cast:
        rows = [row async for row in replay_session(cast, session, None if task_id is None else [task_id])]
    if not rows:
        raise NotFound(f"{path} holds no task {f'{task_id!r} ' if task_id else ''}that has begun. Export it later.")
    return rows


async def replay_stored(
    plan: Plan,
    url: str | None,
    selection: Selection,
    *,
    recorded: bool,
    on_total: Callable[[int], object],
    on_row: Callable[[ReplayRow], object],
) -> None:
    async with contextlib.aclosing(Link(url)) as link:
        store = await link.store()
        roster = await Registry(store).roster(plan.spec.name)
        chosen = await _chosen(link, plan.spec, selection)
        on_total(sum(map(len, chosen.values())))
        sessions = iter(chosen.items())

        async def work(cast: Cast) -> None:
            for session_id, task_ids in sessions:
                async for row in replay_session(cast, await copy_session(store, roster, session_id), task_ids):
                    on_row(row)

        with first_error():
            async with opened_cast(plan, recorded=recorded) as cast:
                await anyio.amap(work, [cast] * SESSIONS_AT_ONCE)


async def replay_session(
    cast: Cast, session: StoredSession, task_ids: Collection[str] | None
) -> AsyncIterator[ReplayRow]:
    """A task that has not begun has no row. One that cannot be replayed is different, and its row says why."""
    store, team = ScratchStore(session), cast.team_for(session.roster)
    log, history, left = SessionLog(store, session.key), HistoryReader(store), dict.fromkeys(task_ids or ["(unknown)"])

    def unreadable(task_id: str, error: Undecodable) -> ReplayRow:
        cause = f"It cannot be replayed. {error}"
        return ReplayRow(task_id=task_id, session_id=session.session_id, verdict="different", differences=[cause])

    try:
        async for recording in recordings_in(log, task_ids):
            left.pop(recording.task_id, None)
            recording.past = _with_todays_queues(recording.past, session.roster.current(), team)
            replay = TaskReplay(cast, team, session.session_id, log, history, recording)
            try:
                differences = await replay.run()
            except Undecodable as error:
                yield unreadable(recording.task_id, error)
            else:
                yield compared(session.session_id, recording, replay.replayed, differences, replay.errors())
    except Undecodable as error:
        for task_id in left:
            yield unreadable(task_id, error)


def _with_todays_queues(past: State, stored: TeamSpec, team: TeamSpec) -> State:
    """A script's position is kept by queue, and a test's team may have another name than the one that was exported."""
    calls = past.memory.calls_by_queue
    old = {agent.id: calls[agent.queue] for agent in stored.agents() if agent.queue in calls}
    moved = {agent.queue: old[agent.id] for agent in team.agents() if agent.id in old}
    return past.remembering(calls_by_queue=moved | calls)


async def _chosen(link: Link, team: TeamSpec, selection: Selection) -> dict[str, list[str]]:
    """Returns the tasks' ids, by session."""
    store = await link.store()
    if selection.task_id is not None:
        claimed = await find_claim(store, selection.task_id)
        if not (claimed and (record := claimed.record)) or record.team != team.name:
            raise NotFound(f"The team {team.name!r} has no task {selection.task_id!r}. `teambus tasks` lists them.")
        return {record.session_id: [record.task_id]}
    wanted = TaskFilter(team.name, selection.session_id, labels=selection.labels)
    if not (selection.labels or await Index(store).is_built()):
        found = await _recorded(link, wanted, 0 if team.has_workflow() else selection.limit)
    else:
        found = await _listed(link, wanted, selection.limit)
        for status in ("running", "waiting") if team.has_workflow() and len(found) == selection.limit else ():
            found |= await _listed(link, dataclasses.replace(wanted, status=status), 0)
    by_session = defaultdict[str, list[str]](list)
    for task_id, session_id in found.items():
        by_session[session_id].append(task_id)
    return by_session


async def _recorded(link: Link, wanted: TaskFilter, limit: int) -> dict[str, str]:
    """A store that is about to be upgraded has no index yet, so nothing tells which of its tasks are unfinished."""
    store, found = await link.store(), dict[str, str]()
    async for stored in store.scan_backwards(store.names.sessions, store.names.task(None)):
        if not stored.data:  # A retired id.
            continue
        record = codec.decode(stored.data, TaskRecord)
        if record.team == wanted.team and wanted.session_id in (None, record.session_id):
            found[record.task_id] = record.session_id
            if len(found) == limit:
                break
    return found


async def _listed(link: Link, wanted: TaskFilter, limit: int) -> dict[str, str]:
    found: dict[str, str] = {}
    async with contextlib.aclosing(tasks(link, wanted, None)) as listing:
        async for task in listing:
            if isinstance(task, TaskSummary) and task.status not in ("scheduled", "queued"):
                found[task.task_id] = task.session_id
                if len(found) == limit:
                    break
    return found
