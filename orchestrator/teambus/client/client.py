"""`Client`: a running team, from any process."""

import contextlib
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, Literal, Self

from teambus.client import listing, task_listing, waits
from teambus.client.handle import TaskHandle, answer_in, result_of
from teambus.client.link import Link
from teambus.client.search import Search
from teambus.client.session import Session, SessionBackend
from teambus.client.submit import Submission
from teambus_protocol.bus import presence
from teambus_protocol.bus.backlog import with_backlogs
from teambus_protocol.schema.attachments import Attachable
from teambus_protocol.schema.calls import Approval, Question
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.limits import check_id, check_labels
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.options import Priority
from teambus_protocol.schema.results import Result, TaskStatus, WarningCode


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

    async def submit(
        self,
        team_name: str,
        msg: str,
        *,
        session_id: str | None = None,
        task_id: str | None = None,
        context: Json | None = None,
        priority: Priority = "normal",
        labels: Mapping[str, str] | None = None,
        attachments: Iterable[Attachable] = (),
        **model_params: Any,
    ) -> TaskHandle:
        """Returns once the task is stored. From then on it gets exactly one result, whatever dies."""
        return await Submission(
            team_name, msg, session_id, task_id, context, priority, labels, attachments, model_params
        ).store(self._link)

    async def run(
        self,
        team_name: str,
        msg: str,
        *,
        session_id: str | None = None,
        task_id: str | None = None,
        context: Json | None = None,
        priority: Priority = "normal",
        labels: Mapping[str, str] | None = None,
        attachments: Iterable[Attachable] = (),
        timeout: float | None = None,
        **model_params: Any,
    ) -> Result:
        """Submits a task and waits for its result."""
        task = Submission(team_name, msg, session_id, task_id, context, priority, labels, attachments, model_params)
        return await result_of(task.follow(self._link, detailed=False, timeout=timeout), task.task_id)

    def stream(
        self,
        team_name: str,
        msg: str,
        *,
        session_id: str | None = None,
        task_id: str | None = None,
        context: Json | None = None,
        priority: Priority = "normal",
        labels: Mapping[str, str] | None = None,
        attachments: Iterable[Attachable] = (),
        timeout: float | None = None,
        **model_params: Any,
    ) -> AsyncGenerator[Event, None]:
        """Submits a task and yields its events and text. After `task_finished` it raises as `run` would."""
        task = Submission(team_name, msg, session_id, task_id, context, priority, labels, attachments, model_params)
        return raising(task.follow(self._link, detailed=True, timeout=timeout))

    def task(self, task_id: str) -> TaskHandle:
        return TaskHandle(self._link, check_id("task id", task_id))

    def session(self, team_name: str, session_id: str, *, create: bool = False) -> Session:
        """An id that no task has used is an error, unless `create` makes it a new, empty session."""
        return Session(SessionBackend(self._link), team_name, session_id, create=create)

    async def approvals(self, team_name: str | None = None) -> list[Approval]:
        """The tool calls that wait for a decision, oldest first."""
        return await listing.approvals(await self._link.store(), team_name)

    async def approve(self, approval_id: str, *, by: str | None = None, arguments: Json | None = None) -> None:
        """`arguments` replace the model's. `by` is recorded, and the tool sees it."""
        await waits.end_wait(self._link, approval_id, waits.approval(by, arguments))

    async def deny(self, approval_id: str, reason: str = "", *, by: str | None = None) -> None:
        """The model is shown the reason."""
        await waits.end_wait(self._link, approval_id, waits.denial(reason, by))

    async def questions(self, team_name: str | None = None) -> list[Question]:
        """Those that wait for an answer, oldest first."""
        return await listing.questions(await self._link.store(), team_name)

    async def answer(self, question_id: str, text: str) -> None:
        await waits.end_wait(self._link, question_id, waits.answer(text))

    async def agents(self) -> list[presence.WorkerInfo]:
        """One for each live worker process."""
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
        before: int | None = None,
    ) -> AsyncGenerator[task_listing.TaskSummary, None]:
        """Newest first. `search` looks in the ids and the message. `waiting` matches approvals too."""
        wanted = task_listing.TaskFilter(team_name, session_id, Search(search), status, warning, labels or {})
        return listing.rows_of(task_listing.tasks(self._link, wanted, before))

    def sessions(
        self,
        team_name: str | None = None,
        *,
        search: str = "",
        labels: Mapping[str, str] | None = None,
        before: int | None = None,
    ) -> AsyncGenerator[listing.SessionSummary, None]:
        """Most recently used first. `search` looks in the id, and in how the first message begins."""
        return listing.rows_of(
            listing.sessions(self._link, team_name, Search(search), before, check_labels(labels or {}))
        )

    def events(self, team_name: str, *, follow: bool = False) -> AsyncGenerator[Event, None]:
        """The stored events of all the team's sessions, oldest first."""
        return listing.events(self._link, team_name, follow=follow)


async def raising(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            yield event
            if event.result:
                answer_in(event.result)
