"""`Client`: a running team, from any process."""

import contextlib
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Any, Literal, Self, Unpack

import msgspec
from nats.aio.msg import Msg

from teambus.client import listing, task_listing, waits
from teambus.client.access import check_access
from teambus.client.answers import raising, result_of
from teambus.client.events import log_events
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.client.listing import Page, Search, SessionSummary
from teambus.client.repeats import OpenRequests
from teambus.client.report import Report, report
from teambus.client.session import Session, SessionBackend
from teambus.client.submit import Submission, SubmitOptions
from teambus.client.task_details import TaskDetails, with_details
from teambus.client.task_listing import TaskFilter, TaskSummary
from teambus.client.teams import TeamView, add_service, remove_member, survey
from teambus.client.triggers import TriggerView, triggers_of
from teambus.client.typed import reading_as
from teambus.client.usage import UsageRow, When, usage
from teambus_protocol.bus import presence
from teambus_protocol.bus.backlog import with_backlogs
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.calls import Approval, Question, Verdict
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import session_key, team_keys
from teambus_protocol.schema.limits import check_id, check_labels, check_user
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.results import Output, Result, TaskStatus, TypeOf, WarningCode
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.schema.usage import By
from teambus_protocol.schema.users import NO_USER
from teambus_protocol.storage.registry import Registry


class Client:
    """`url` defaults to `NATS_URL`, and then to the private bus of this process or this folder."""

    def __init__(self, url: str | None = None) -> None:
        self._link = Link(url)

    async def __aenter__(self) -> Self:
        await self._link.store()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._link.aclose()

    def as_user(self, user_id: str | None) -> Self:
        """Returns a client that submits as this user, and finds no other's sessions, tasks, waits, events or usage.

        With None it finds only those that have no user. It shares this client's connection, and need not be closed.
        """
        client = copy.copy(self)
        client._link = self._link.for_user(check_user(user_id) or NO_USER)
        return client

    async def submit(self, team_name: str, msg: Any, **options: Unpack[SubmitOptions]) -> TaskHandle:
        """Returns once the task is stored. From then on it gets exactly one result, whatever dies."""
        return await Submission(team_name, msg, options).store(self._link)

    async def run(
        self,
        team_name: str,
        msg: Any,
        *,
        timeout: float | None = None,
        output_type: TypeOf[Output] = None,
        **options: Unpack[SubmitOptions],
    ) -> Result[Output]:
        """Submits a task and waits for its result. `output_type` makes a value of that type of its `output`."""
        typed, task = reading_as(output_type), Submission(team_name, msg, options)
        return typed(await result_of(task.events(self._link, detailed=False, timeout=timeout), task.task_id))

    def stream(
        self, team_name: str, msg: Any, *, timeout: float | None = None, **options: Unpack[SubmitOptions]
    ) -> AsyncGenerator[Event, None]:
        """Submits a task and yields its events and text. After `task_finished` it raises as `run` would."""
        return raising(Submission(team_name, msg, options).events(self._link, detailed=True, timeout=timeout))

    def task(self, task_id: str) -> TaskHandle:
        return TaskHandle(self._link, check_id("task id", task_id))

    def session(self, team_name: str, session_id: str, *, create: bool = False) -> Session:
        """Returns a session. An id that no task has used is an error, unless `create` makes it a new, empty one."""
        return Session(SessionBackend(self._link), team_name, session_id, create=create)

    async def approvals(self, team_name: str | None = None, *, user_id: str | None = None) -> list[Approval]:
        """Returns the tool calls that wait for a decision, oldest first."""
        return await listing.approvals(await self._link.store(), team_name, self._user(user_id))

    async def approve(
        self,
        approval_id: str,
        *,
        by: str | None = None,
        arguments: Json | None = None,
        reason: str = "",
        key: str | None = None,
    ) -> None:
        """Lets a call run. `arguments` replace the model's. `by` and `reason` are recorded, and the tool sees `by`.

        Here and in `deny` and `answer`, a repeat with the same `key` does nothing, and is no error.
        """
        await waits.end_wait(self._link, approval_id, waits.approval(by, arguments, key, reason))

    async def deny(self, approval_id: str, reason: str = "", *, by: str | None = None, key: str | None = None) -> None:
        """Refuses a call. The model is shown the reason."""
        await waits.end_wait(self._link, approval_id, waits.denial(reason, by, key))

    async def questions(self, team_name: str | None = None, *, user_id: str | None = None) -> list[Question]:
        """Returns the questions that wait for an answer, oldest first."""
        return await listing.questions(await self._link.store(), team_name, self._user(user_id))

    async def answer(self, question_id: str, text: str, *, key: str | None = None) -> None:
        await waits.end_wait(self._link, question_id, waits.answer(text, key))

    async def verdict(self, wait_id: str) -> Verdict | None:
        """Returns the decision or the answer that ended a wait, or None if it is open or has ended with its task."""
        return await waits.verdict_of(self._link, wait_id)

    async def wait_context(self, wait: Approval | Question) -> waits.WaitContext | None:
        """Returns what led up to a wait, or None if it has ended."""
        await check_access(self._link, session_key(wait.team, wait.session_id), f"wait {wait.id!r}")
        return await waits.context_of(await self._link.store(), wait)

    async def team(self, team_name: str) -> TeamSpec:
        """Returns a team's definition, with its present members. Raises `TeamUnavailable` if there is none."""
        return await self._link.team(team_name)

    async def teams(self) -> list[TeamSpec]:
        """Returns the definitions of the named teams, by name."""
        return sorted(await Registry(await self._link.store()).named_teams(), key=lambda team: team.name)

    async def started_at(self, team_name: str) -> float:
        """Returns when the team was last started, in Unix seconds."""
        return (await self._link.roster(team_name)).started

    async def is_served(self, team_name: str) -> bool:
        """Returns whether a coordinator of the team is up."""
        return await self._link.has_coordinator(team_name)

    async def add_member(self, team_name: str, service_id: str) -> Member:
        """Adds an agent that a worker serves, or brings back a member that was removed."""
        return await add_service(await self._link.store(), team_name, service_id)

    async def remove_member(self, team_name: str, name: str) -> Member:
        """Removes a member. The work that it was given finishes."""
        return await remove_member(await self._link.store(), team_name, name)

    async def overview(self) -> list[TeamView]:
        """Returns how each team stands: who is alive, and what waits in its queues."""
        return await survey(await self._link.store())

    async def usage(
        self, team: str | None = None, *, by: By = "day", since: When | None = None, until: When | None = None
    ) -> list[UsageRow]:
        """Returns the tasks, tokens and cost of each day, user, agent or model. Only whole UTC days are counted."""
        return await usage(self._link, team, by, since, until)

    async def report(self, team: str | None = None, *, days: int = 1) -> Report:
        """Returns the tasks, failures and cost of the last UTC days over time, in all, by agent and by user."""
        return await report(self._link, team, days)

    async def triggers(self, team_name: str) -> list[TriggerView]:
        """Returns how each of the team's triggers stands, and its notices if it has `on_task_finished`."""
        return await triggers_of(await self._link.store(), await self._link.team(check_id("team's name", team_name)))

    async def agents(self) -> list[presence.WorkerInfo]:
        """Returns a row for each live worker process."""
        return await with_backlogs(await self._link.store())

    def tasks(
        self,
        team_name: str | None = None,
        *,
        session_id: str | None = None,
        search: str = "",
        status: TaskStatus | None = None,
        warning: WarningCode | Literal["any"] | None = None,
        labels: Mapping[str, str] | None = None,
        user_id: str | None = None,
        before: int | None = None,
    ) -> AsyncGenerator[TaskSummary, None]:
        """Yields tasks, newest first. `search` looks in the ids, the message and its corrections."""
        wanted = TaskFilter(team_name, session_id, Search(search), status, warning, labels or {}, self._user(user_id))
        return listing.rows_of(task_listing.tasks(self._link, wanted, before))

    def sessions(
        self,
        team_name: str | None = None,
        *,
        search: str = "",
        labels: Mapping[str, str] | None = None,
        user_id: str | None = None,
        before: int | None = None,
    ) -> AsyncGenerator[SessionSummary, None]:
        """Yields sessions, most recently used first. `search` looks in the id and the first message's start."""
        return listing.rows_of(
            listing.sessions(
                self._link, team_name, Search(search), before, check_labels(labels or {}), self._user(user_id)
            )
        )

    async def task_page(
        self,
        team_name: str | None = None,
        *,
        session_id: str | None = None,
        search: str = "",
        status: str | None = None,
        warning: str | None = None,
        labels: Mapping[str, str] | None = None,
        user_id: str | None = None,
        went_wrong: bool = False,
        before: int | None = None,
    ) -> Page[TaskDetails]:
        """Returns as much of `tasks` as a person can be shown at once, in bounded time, and each with its cause."""
        wanted = TaskFilter(
            team_name, session_id, Search.typed(search), status, warning, labels or {}, self._user(user_id), went_wrong
        )
        return await with_details(self._link, await task_listing.task_page(self._link, wanted, before))

    async def session_page(
        self,
        team_name: str | None = None,
        *,
        search: str = "",
        labels: Mapping[str, str] | None = None,
        user_id: str | None = None,
        before: int | None = None,
    ) -> Page[SessionSummary]:
        """Returns as much of `sessions` as a person can be shown at once, and in bounded time."""
        return await listing.session_page(
            self._link, team_name, Search.typed(search), before, check_labels(labels or {}), self._user(user_id)
        )

    async def events(
        self, team_name: str, *, follow: bool = False, after: str | None = None
    ) -> AsyncGenerator[Event, None]:
        """Yields the stored events of all the team's sessions, oldest first, and with `follow` new ones too.

        `after` is the `cursor` of the last one that the caller has had.
        """
        cursor = Cursor(after)
        await self._link.check_team(team_name)
        store = await self._link.store(patient=follow)
        async with contextlib.aclosing(log_events(store, team_keys(team_name), cursor, live=follow)) as events:
            async for event in events:
                if self._link.may_see(event):
                    yield event

    @contextlib.asynccontextmanager
    async def listening(
        self, on_event: Callable[[Event], object], *, on_reconnect: Callable[[], object] = lambda: None
    ) -> AsyncIterator[None]:
        """Calls `on_event` with each event that any team publishes during the block. Those of an outage are missed."""
        bus = (await self._link.store()).bus
        decoder = msgspec.json.Decoder(Event)

        async def heard(message: Msg) -> None:
            try:
                event = decoder.decode(message.data)
            except (ValueError, RecursionError):
                return  # Anyone on the bus may publish here.
            if self._link.may_see(event):
                on_event(event)

        async with bus.subscribed(bus.names.event(f"{ALL}.{ALL}", ALL), heard):
            bus.on_reconnect.add(on_reconnect)
            try:
                yield
            finally:
                bus.on_reconnect.discard(on_reconnect)

    def open_requests(self, grace: float) -> OpenRequests:
        """Returns what a server needs to run one task for a request that its caller repeats."""
        return OpenRequests(self._link, grace)

    @property
    def connected(self) -> bool:
        """Whether the bus can be reached right now."""
        return self._link.connected

    async def fail_when_closed(self) -> None:
        """Waits until the server ends the connection for good, and then raises `BusUnavailable`."""
        await (await self._link.store()).bus.fail_when_closed()

    def _user(self, named: str | None) -> str | None:
        return self._link.acting_for(check_user(named))
