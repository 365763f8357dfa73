"""The JSON routes behind the page. They are internal, and ids travel in queries and bodies, never in paths."""

import contextlib
import time
from collections.abc import AsyncGenerator

import anyio
from aiohttp import web
from msgspec import Struct

from teambus import Client, Session, TaskHandle, TeamView
from teambus.cached_read import CachedRead
from teambus.gateways.exact import for_page
from teambus.web.bodies import as_json, read_body, whole_number
from teambus.web.details_api import DetailsApi
from teambus.web.sse import EventStream
from teambus.web.tap import Tap
from teambus.web.task_state import task_state
from teambus.web.waits_api import WaitsApi
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import AttachmentInfo
from teambus_protocol.schema.limits import check_id, check_labels
from teambus_protocol.schema.messages import Attachment, ToolMessage

Batches = AsyncGenerator[list[object], None]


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
            "report": self._report,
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

    async def _report(self, request: web.Request) -> web.Response:
        return as_json(await self._client.report(request.query.get("team"), days=whole_number(request, "days") or 1))

    async def _tasks(self, request: web.Request) -> web.Response:
        query = request.query
        went_wrong = query.get("status") == "went_wrong"
        page = await self._client.task_page(
            query.get("team"),
            session_id=query.get("session"),
            search=query.get("q", ""),
            status=None if went_wrong else query.get("status"),
            went_wrong=went_wrong,
            warning=query.get("warning"),
            labels=_labels(request),
            user_id=query.get("user"),
            before=whole_number(request, "before"),
        )
        return as_json(page)

    async def _sessions(self, request: web.Request) -> web.Response:
        query = request.query
        page = await self._client.session_page(
            query.get("team"),
            search=query.get("q", ""),
            labels=_labels(request),
            user_id=query.get("user"),
            before=whole_number(request, "before"),
        )
        return as_json(page)

    async def _past(self, request: web.Request) -> web.Response:
        """Serves what a forked or seeded session began with."""
        said, files_before = [], 0
        for message in await self._session(request).initial_history():
            files = [AttachmentInfo(file.name, file.media_type, file.size) for file in message.attachments]
            text = "" if isinstance(message, ToolMessage) else message.content
            if text or files:
                said.append({"role": message.role, "content": text, "attachments": files, "first_file": files_before})
            files_before += len(files)
        return as_json(said)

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
        """Serves what can still change once a task has ended: its retry, its labels, and whether it exists."""
        handle = self._client.task(request.query.get("id", ""))
        latest, view = await handle.latest(), await handle.view()
        labels = await self._client.session(view.team, view.session_id, create=True).get_labels()
        return as_json({"task_id": latest.task_id, "submitted_at": view.submitted_at, "labels": labels})

    async def _session_events(self, request: web.Request) -> web.StreamResponse:
        async def batches(session: Session) -> Batches:
            async with contextlib.aclosing(session.watch(after=request.query.get("after"))) as news:
                async for views, events in news:
                    yield [*map(task_state, views), *map(for_page, events)]

        return await self._relay(request, batches(self._session(request)))

    async def _task_events(self, request: web.Request) -> web.StreamResponse:
        async def batches(handle: TaskHandle) -> Batches:
            sent_as_of = None
            async with contextlib.aclosing(handle.watch(with_past=True, after=request.query.get("after"))) as news:
                async for view, events in news:
                    state = [] if view.read_up_to == sent_as_of else [task_state(view)]
                    sent_as_of = view.read_up_to
                    yield [*state, *map(for_page, events)]

        return await self._relay(request, batches(await self._client.task(request.query.get("id", ""))))

    async def _team_events(self, request: web.Request) -> web.StreamResponse:
        async def batches(team: str) -> Batches:
            async with contextlib.aclosing(self._tap.activity(team)) as events:
                async for event in events:
                    yield [event]

        return await self._relay(request, batches(check_id("team's name", request.query.get("team", ""))))

    def _session(self, request: web.Request) -> Session:
        return self._client.session(request.query.get("team", ""), request.query.get("session", ""))

    async def _relay(self, request: web.Request, batches: Batches) -> web.StreamResponse:
        stream = EventStream(request)
        with anyio.CancelScope() as scope:
            self._streams.add(scope)
            try:
                async with stream.open(), contextlib.aclosing(batches):
                    await stream.send({"type": "open", "at": time.time()})
                    async for batch in batches:
                        await stream.send(*batch)
                    await stream.send({"type": "end"})
            finally:
                self._streams.discard(scope)
        return stream.response


def _labels(request: web.Request) -> dict[str, str]:
    name, equals, value = (part.strip() for part in request.query.get("label", "").partition("="))
    if name and not equals:
        raise InvalidInput("Write a label with its value, as in customer=42.")
    return check_labels({name: value} if equals else {})
