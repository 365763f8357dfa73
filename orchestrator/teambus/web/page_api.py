"""The JSON routes behind the page. They are internal, and ids travel in queries and bodies, never in paths."""

import contextlib
import time
from collections.abc import AsyncGenerator

import anyio
from aiohttp import web
from msgspec import Struct

from teambus.client import listing
from teambus.client.client import Client
from teambus.client.session import Session
from teambus.client.shared import Shared
from teambus.web.bodies import as_json, read_body
from teambus.web.paging import page_of
from teambus.web.sse import EventStream
from teambus.web.survey import TeamView
from teambus.web.tap import Tap
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import ToolMessage, UserMessage

APPROVALS_SHOWN = 100


class NewTask(Struct, frozen=True):
    team: str
    session_id: str
    task_id: str
    """The page chooses it, so that sending again after a lost reply makes no second task."""
    message: str


class Cancellation(Struct, frozen=True):
    task_id: str


class Decision(Struct, frozen=True):
    approval_id: str
    approved: bool
    reason: str = ""


class PageApi:
    def __init__(self, client: Client, tap: Tap, teams: Shared[list[TeamView]]) -> None:
        self._client, self._tap, self._teams = client, tap, teams
        self._approvals = Shared(client.approvals)
        self._streams: set[anyio.CancelScope] = set()

    def routes(self) -> list[web.RouteDef]:
        reads = {
            "overview": self._overview,
            "approvals": self._pending,
            "tasks": self._tasks,
            "sessions": self._sessions,
            "session/past": self._past,
            "session/events": self._session_events,
            "task/events": self._task_events,
            "team/events": self._team_events,
        }
        writes = {"tasks": self._submit, "cancel": self._cancel, "decide": self._decide}
        return [
            *(web.get(f"/api/{path}", handler, allow_head=False) for path, handler in reads.items()),
            *(web.post(f"/api/{path}", handler) for path, handler in writes.items()),
        ]

    def end_streams(self) -> None:
        """Pages then connect again, and so learn that they may have missed live text."""
        for stream in self._streams:
            stream.cancel()

    async def _overview(self, _: web.Request) -> web.Response:
        return as_json({"teams": await self._teams.get(), "approvals": len(await self._approvals.get())})

    async def _pending(self, _: web.Request) -> web.Response:
        approvals = await self._approvals.get()
        return as_json({"rows": approvals[:APPROVALS_SHOWN], "total": len(approvals)})

    async def _tasks(self, request: web.Request) -> web.Response:
        team, session_id, search = request.query.get("team"), request.query.get("session"), request.query.get("q", "")
        before = _number(request, "before")
        return as_json(
            await page_of(listing.tasks(self._client._link, listing.TaskFilter(team, session_id, search), before))
        )

    async def _sessions(self, request: web.Request) -> web.Response:
        team, search, before = request.query.get("team"), request.query.get("q", ""), _number(request, "before")
        return as_json(await page_of(listing.sessions(self._client._link, team, search, before, {})))

    async def _past(self, request: web.Request) -> web.Response:
        """What a forked or seeded session began with: its history, less one request onwards for each of its tasks."""
        session = self._session(request)
        started = await _tasks_started(session)
        while True:
            history = await session._history()
            before, started = started, await _tasks_started(session)
            if started == before:
                break
        requests = [index for index, message in enumerate(history) if isinstance(message, UserMessage)]
        past = history[: requests[-started]] if 0 < started <= len(requests) else history
        said = (message for message in past if message.content and not isinstance(message, ToolMessage))
        return as_json([{"role": message.role, "content": message.content} for message in said])

    async def _submit(self, request: web.Request) -> web.Response:
        task = await read_body(request, NewTask)
        await self._client.submit(task.team, task.message, session_id=task.session_id, task_id=task.task_id)
        return as_json({})

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._client.task((await read_body(request, Cancellation)).task_id).cancel()
        return as_json({})

    async def _decide(self, request: web.Request) -> web.Response:
        decision = await read_body(request, Decision)
        if decision.approved:
            await self._client.approve(decision.approval_id)
        else:
            await self._client.deny(decision.approval_id, decision.reason)
        return as_json({})

    async def _session_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._session(request).events())

    async def _task_events(self, request: web.Request) -> web.StreamResponse:
        handle = await self._client.task(request.query.get("id", ""))
        return await self._relay(request, handle.events())

    async def _team_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._tap.activity(check_id("team's name", request.query.get("team", ""))))

    def _session(self, request: web.Request) -> Session:
        return self._client.session(request.query.get("team", ""), request.query.get("session", ""))

    async def _relay(self, request: web.Request, events: AsyncGenerator[Event, None]) -> web.StreamResponse:
        """`from` is the log entry that the page had reached. It may have had only some of that one's events."""
        stream, reached = EventStream(request), _number(request, "from") or 0
        with anyio.CancelScope() as scope:
            self._streams.add(scope)
            try:
                async with stream.open(), contextlib.aclosing(events):
                    await stream.send({"type": "open", "at": time.time()})
                    async for event in events:
                        entry, is_in_log, _ = event.id.partition(".")  # The page knows the others by their ids.
                        if not is_in_log or int(entry) >= reached:
                            await stream.send(event)
                    await stream.send({"type": "end"})
            finally:
                self._streams.discard(scope)
        return stream.response


async def _tasks_started(session: Session) -> int:
    return sum([event.type == "task_started" async for event in session.events(follow=False)])


def _number(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise InvalidInput(f"{name!r} must be a whole number. Use the one that the server gave.")
    return int(text)
