"""The JSON routes behind the page. They are internal, and ids travel in queries and bodies, never in paths."""

import contextlib
import time
from collections.abc import AsyncGenerator

import anyio
from aiohttp import web
from msgspec import Struct

from teambus import Client, Session, TeamView
from teambus.cached_read import CachedRead
from teambus.gateways.exact import for_page
from teambus.web.bodies import as_json, read_body, whole_number
from teambus.web.details_api import DetailsApi
from teambus.web.sse import EventStream
from teambus.web.tap import Tap
from teambus.web.waits_api import WaitsApi
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import check_id, check_labels
from teambus_protocol.schema.messages import Attachment, ToolMessage


class NewTask(Struct, frozen=True):
    team: str
    session_id: str
    task_id: str
    """The page chooses it, so that sending again after a lost reply makes no second task."""
    message: str
    attachments: list[Attachment] = []


class OfTask(Struct, frozen=True):
    task_id: str


class PageApi:
    def __init__(self, client: Client, tap: Tap, teams: CachedRead[list[TeamView]]) -> None:
        self._client, self._tap, self._teams = client, tap, teams
        self._waits = WaitsApi(client)
        self._streams: set[anyio.CancelScope] = set()

    def routes(self) -> list[web.RouteDef]:
        reads = {
            "overview": self._overview,
            "tasks": self._tasks,
            "sessions": self._sessions,
            "session/past": self._past,
            "session/events": self._session_events,
            "task/events": self._task_events,
            "task/latest": self._latest,
            "team/events": self._team_events,
        }
        writes = {"tasks": self._submit, "cancel": self._cancel, "retry": self._retry}
        return [
            *(web.get(f"/api/{path}", handler, allow_head=False) for path, handler in reads.items()),
            *(web.post(f"/api/{path}", handler) for path, handler in writes.items()),
            *self._waits.routes(),
            *DetailsApi(self._client).routes(),
        ]

    def end_streams(self) -> None:
        """Pages then connect again, and so learn that they may have missed live text."""
        for stream in self._streams:
            stream.cancel()

    async def _overview(self, _: web.Request) -> web.Response:
        waiting = {
            "approvals": len(await self._waits.approvals.get()),
            "questions": len(await self._waits.questions.get()),
        }
        return as_json({"teams": await self._teams.get(), **waiting})

    async def _tasks(self, request: web.Request) -> web.Response:
        query = request.query
        page = await self._client.task_page(
            query.get("team"),
            session_id=query.get("session"),
            search=query.get("q", ""),
            status=query.get("status"),
            warning=query.get("warning"),
            labels=_labels(request),
            before=whole_number(request, "before"),
        )
        return as_json(page)

    async def _sessions(self, request: web.Request) -> web.Response:
        query = request.query
        page = await self._client.session_page(
            query.get("team"),
            search=query.get("q", ""),
            labels=_labels(request),
            before=whole_number(request, "before"),
        )
        return as_json(page)

    async def _past(self, request: web.Request) -> web.Response:
        """Serves what a forked or seeded session began with."""
        past = await self._session(request).initial_history()
        said = (message for message in past if message.content and not isinstance(message, ToolMessage))
        return as_json([{"role": message.role, "content": message.content} for message in said])

    async def _submit(self, request: web.Request) -> web.Response:
        task = await read_body(request, NewTask)
        await self._client.submit(
            task.team,
            task.message,
            session_id=task.session_id,
            task_id=task.task_id,
            attachments=task.attachments,
            when_busy="steer",
        )
        return as_json({})

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._client.task((await read_body(request, OfTask)).task_id).cancel()
        return as_json({})

    async def _retry(self, request: web.Request) -> web.Response:
        again = await self._client.task((await read_body(request, OfTask)).task_id).retry()
        return as_json({"task_id": again.task_id})

    async def _latest(self, request: web.Request) -> web.Response:
        return as_json({"task_id": (await self._client.task(request.query.get("id", "")).latest()).task_id})

    async def _session_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._session(request).events(after=request.query.get("after")))

    async def _task_events(self, request: web.Request) -> web.StreamResponse:
        handle = self._client.task(request.query.get("id", ""))
        view = await handle.view()
        about = {"team": view.team, "session_id": view.session_id, "submitted_at": view.submitted_at}
        about["leads_to"] = view.task_id
        return await self._relay(request, handle.events(after=request.query.get("after")), **about)

    async def _team_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._tap.activity(check_id("team's name", request.query.get("team", ""))))

    def _session(self, request: web.Request) -> Session:
        return self._client.session(request.query.get("team", ""), request.query.get("session", ""))

    async def _relay(
        self, request: web.Request, events: AsyncGenerator[Event, None], **about: object
    ) -> web.StreamResponse:
        stream = EventStream(request)
        with anyio.CancelScope() as scope:
            self._streams.add(scope)
            try:
                async with stream.open(), contextlib.aclosing(events):
                    await stream.send({"type": "open", "at": time.time(), **about})
                    async for event in events:
                        await stream.send(for_page(event))
                    await stream.send({"type": "end"})
            finally:
                self._streams.discard(scope)
        return stream.response


def _labels(request: web.Request) -> dict[str, str]:
    name, equals, value = request.query.get("label", "").replace(" = ", "=", 1).partition("=")
    if name and not equals:
        raise InvalidInput("Write a label with its value, as in customer=42.")
    return check_labels({name: value} if equals else {})
