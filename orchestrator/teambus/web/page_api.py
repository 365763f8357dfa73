"""The JSON routes behind the page. They are internal, and ids travel in queries and bodies, never in paths."""

import contextlib
import time
from collections.abc import AsyncGenerator

import anyio
from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from teambus.client import listing, task_listing
from teambus.client.client import Client
from teambus.client.search import Search
from teambus.client.session import Session
from teambus.client.shared import Shared
from teambus.gateways.exact import for_page
from teambus.web.bodies import as_json, read_body, whole_number
from teambus.web.details_api import DetailsApi
from teambus.web.paging import page_of
from teambus.web.sse import EventStream
from teambus.web.survey import TeamView
from teambus.web.tap import Tap
from teambus.web.waits_api import WaitsApi
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import check_id, check_labels
from teambus_protocol.schema.messages import Attachment, ToolMessage, UserMessage

SHORTEST_PIECE_OF_ID = 4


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
    def __init__(self, client: Client, tap: Tap, teams: Shared[list[TeamView]]) -> None:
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
        link, query, before = self._client._link, request.query, whole_number(request, "before")
        search, store = _search(request), await link.store()
        where = query.get("team"), query.get("session")
        wanted = task_listing.TaskFilter(*where, search, query.get("status"), query.get("warning"), _labels(request))
        page = await page_of(task_listing.tasks(link, wanted, before))
        rows = sorted(
            page.rows, key=lambda row: search.in_ids(row.task_id, row.session_id) > search.in_text(row.message)
        )
        # A task that is looked for by its id is found at once, however old it is.
        named = (
            None
            if before or not search.query
            else await store.last(store.names.sessions, store.names.task(search.query))
        )
        if named and page.before and named.seq < page.before:
            rows += filter(None, [await task_listing.summary_of(link, named, wanted)])
        return as_json(replace(page, rows=rows))

    async def _sessions(self, request: web.Request) -> web.Response:
        team, search, before = request.query.get("team"), _search(request), whole_number(request, "before")
        page = await page_of(listing.sessions(self._client._link, team, search, before, _labels(request)))
        return as_json(replace(page, rows=sorted(page.rows, key=lambda row: not search.in_text(row.title))))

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
        await self._client.submit(
            task.team, task.message, session_id=task.session_id, task_id=task.task_id, attachments=task.attachments
        )
        return as_json({})

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._client.task((await read_body(request, OfTask)).task_id).cancel()
        return as_json({})

    async def _retry(self, request: web.Request) -> web.Response:
        again = await self._client.task((await read_body(request, OfTask)).task_id).retry()
        return as_json({"task_id": again.task_id})

    async def _session_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._session(request).events())

    async def _task_events(self, request: web.Request) -> web.StreamResponse:
        handle = await self._client.task(request.query.get("id", ""))
        _, record = await handle._record()
        about = {"team": record.team, "session_id": record.session_id, "submitted_at": record.at}
        return await self._relay(request, handle.events(), **about)

    async def _team_events(self, request: web.Request) -> web.StreamResponse:
        return await self._relay(request, self._tap.activity(check_id("team's name", request.query.get("team", ""))))

    def _session(self, request: web.Request) -> Session:
        return self._client.session(request.query.get("team", ""), request.query.get("session", ""))

    async def _relay(
        self, request: web.Request, events: AsyncGenerator[Event, None], **about: object
    ) -> web.StreamResponse:
        """`from` is the log entry that the page had reached. It may have had only some of that one's events."""
        stream, reached = EventStream(request), whole_number(request, "from") or 0
        with anyio.CancelScope() as scope:
            self._streams.add(scope)
            try:
                async with stream.open(), contextlib.aclosing(events):
                    await stream.send({"type": "open", "at": time.time(), **about})
                    async for event in events:
                        entry, is_in_log, _ = event.id.partition(".")  # The page knows the others by their ids.
                        if not is_in_log or int(entry) >= reached:
                            await stream.send(for_page(event))
                    await stream.send({"type": "end"})
            finally:
                self._streams.discard(scope)
        return stream.response


async def _tasks_started(session: Session) -> int:
    return sum([event.type == "task_started" async for event in session.events(follow=False)])


def _search(request: web.Request) -> Search:
    query = request.query.get("q", "")
    return Search(query.strip() or query, SHORTEST_PIECE_OF_ID)


def _labels(request: web.Request) -> dict[str, str]:
    name, equals, value = request.query.get("label", "").partition("=")
    if name and not equals:
        raise InvalidInput("Write a label with its value, as in customer=42.")
    return check_labels({name: value} if equals else {})
