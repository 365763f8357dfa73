"""Listing what is stored: tasks and sessions newest first, and a team's events oldest first."""

import asyncio
from collections.abc import AsyncGenerator

import anyio
from msgspec import Struct

from teambus.client.feed import QUIET_SECONDS
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.coordinator.replay import Replay
from teambus_protocol import codec
from teambus_protocol.commands import TaskRecord
from teambus_protocol.events import Event, events_of
from teambus_protocol.names import ALL, team_keys
from teambus_protocol.session_log import SessionLog
from teambus_protocol.teams import TeamSpec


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


class SessionSummary(Struct, frozen=True):
    session_id: str
    team: str
    agent_name: str
    status: str
    banned: bool
    at: float
    cursor: int


async def tasks(
    link: Link, team: str | None, session_id: str | None, search: str, before: int | None
) -> AsyncGenerator[TaskSummary, None]:
    store = await link.store()
    async for stored in store.scan_backwards(store.names.sessions, store.names.task(None), before):
        try:
            record = codec.decode(stored.data, TaskRecord)
        except codec.Undecodable:
            continue
        text = f"{record.task_id}\n{record.session_id}\n{record.preview}".casefold()
        if team in (None, record.team) and session_id in (None, record.session_id) and search.casefold() in text:
            status = await TaskHandle(link, record.task_id, (stored.seq, record)).status()
            yield TaskSummary(
                record.task_id, record.team, record.session_id, status, record.preview, record.at, stored.seq
            )


async def sessions(
    link: Link, team: str | None, search: str, before: int | None
) -> AsyncGenerator[SessionSummary, None]:
    """By their latest entries."""
    store, seen, teams = await link.store(), set[str](), dict[str, TeamSpec]()
    subjects = store.names.log(f"{ALL}.{ALL}" if team is None else team_keys(team))
    async for stored in store.scan_backwards(store.names.sessions, subjects, before):
        if stored.subject in seen:
            continue
        seen.add(stored.subject)
        replay = Replay(SessionLog(store, store.names.key_in(stored.subject)))
        entry = await replay.log.open(stored)
        if not entry.writer or search.casefold() not in entry.session_id.casefold():
            continue
        await replay.catch_up()
        state = replay.state
        if state.exists and not (before and replay.seq >= before):  # Or it was on an earlier page.
            if entry.team not in teams:
                teams[entry.team] = await link.team(entry.team)
            status = "awaiting_approval" if state.approvals() else "running" if state.task else "idle"
            active = state.active(teams[entry.team]).name
            yield SessionSummary(
                entry.session_id, entry.team, active, status, state.memory.banned, entry.at, stored.seq
            )


async def events(link: Link, team: str, *, follow: bool) -> AsyncGenerator[Event, None]:
    await link.check_team(team)
    store, keys, after, news = await link.store(patient=follow), team_keys(team), 0, asyncio.Event()
    with store.bus.subscribed(store.names.feed(keys), lambda notice: news.set() if notice.headers else None):
        while True:
            news.clear()
            async for after, entry in SessionLog(store, keys).read(after):  # noqa: B020
                for event in events_of(after, entry):
                    yield event
            if not follow:
                return
            with anyio.move_on_after(QUIET_SECONDS):
                await news.wait()
