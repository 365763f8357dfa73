"""A2A's requests, answered from the bus. It keeps nothing, so any replica can take any request."""

import contextlib
import hashlib
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn

import anyio
from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event as A2AEvent
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.utils import errors
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from teambus import Client, TaskView, WaitView
from teambus.gateways.a2a_view import A2ATask, State
from teambus_protocol.schema.errors import InvalidInput, TeambusError
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Attachment
from teambus_worker.remote.a2a_client import data_text

PAGE_SIZE = 50
MOST_COUNTED = 1000
_DECISION = re.compile(r"\s*(approve|deny)\b\s*([0-9a-f]{16}\b)?\W*(.*)", re.IGNORECASE | re.DOTALL)
_STATUSES = {
    State.TASK_STATE_SUBMITTED: "queued",
    State.TASK_STATE_INPUT_REQUIRED: "waiting",
    State.TASK_STATE_COMPLETED: "done",
    State.TASK_STATE_CANCELED: "cancelled",
    **dict.fromkeys((State.TASK_STATE_FAILED, State.TASK_STATE_REJECTED), "failed"),
}


class TeamHandler(RequestHandler):
    def __init__(self, client: Client, team: str, origin: str, *, approvals: bool) -> None:
        self._client = client
        self._team = team
        self._approvals = approvals
        self._origin = origin

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        validate_history_length(params)
        with _as_a2a_errors():
            return apply_history_length((await self._task(params.id)).task(), params)

    @validate_request_params
    async def on_list_tasks(self, params: a2a.ListTasksRequest, context: ServerCallContext) -> a2a.ListTasksResponse:
        validate_history_length(params)
        validate_page_size(size := params.page_size if params.HasField("page_size") else PAGE_SIZE)
        if not re.fullmatch(r"[0-9]{0,18}", params.page_token):
            raise errors.InvalidParamsError("The page token is not one that this server gave.")
        status: Any = _STATUSES.get(params.status)
        listed = self._client.tasks(self._team, session_id=params.context_id or None, status=status)
        page, before = a2a.ListTasksResponse(page_size=size), int(params.page_token or 0)
        since = params.status_timestamp_after.ToNanoseconds()
        with _as_a2a_errors():
            async with contextlib.aclosing(listed):
                async for row in listed:
                    is_due = not (before and row.cursor >= before) and len(page.tasks) < size
                    if is_due or params.status or since:
                        task = apply_history_length((await self._task(row.task_id)).task(), params)
                        if params.status not in (0, task.status.state) or task.status.timestamp.ToNanoseconds() < since:
                            continue
                    page.total_size += 1
                    if is_due:
                        del task.artifacts[len(task.artifacts) * params.include_artifacts :]
                        page.tasks.append(task)
                        last = row.cursor
                    elif len(page.tasks) == size:
                        page.next_page_token = str(last)
                        if page.total_size >= MOST_COUNTED:
                            break
        return page

    @validate_request_params
    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            if (await self._task(params.id)).view.result:
                raise errors.TaskNotCancelableError("The task has already ended.")
            await self._client.task(params.id).cancel()
            return (await self._task(params.id)).task()

    @validate_request_params
    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            task_id, answered = await self._take(params)
            if not params.configuration.return_immediately:
                async for _ in self._follow(task_id, until_asked=True, answered=answered):
                    pass
            return apply_history_length((await self._task(task_id)).task(), params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[A2AEvent]:
        with _as_a2a_errors():
            task_id, answered = await self._take(params)
            async with contextlib.aclosing(self._follow(task_id, until_asked=True, answered=answered)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[A2AEvent]:
        with _as_a2a_errors():
            if (await self._task(params.id)).view.result:
                raise errors.UnsupportedOperationError("The task has ended. Use GetTask for its result.")
            async with contextlib.aclosing(self._follow(params.id, until_asked=False)) as events:
                async for event in events:
                    yield event

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("There is only the public card.")

    async def _task(self, task_id: str) -> A2ATask:
        try:
            view = await self._client.task(task_id).view()
        except InvalidInput:
            raise errors.TaskNotFoundError from None
        if view.team != self._team:
            raise errors.TaskNotFoundError
        return A2ATask(view, self._origin, approvals=self._approvals)

    async def _take(self, params: a2a.SendMessageRequest) -> tuple[str, str]:
        """Stores the message, and returns the id of its task and that of the wait which it ended, if any."""
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message = params.message
        text, files = _content_of(message)
        with anyio.CancelScope(shield=True):  # Or a caller who leaves could leave the id claimed, and no task stored.
            if message.task_id:
                return message.task_id, await self._answer(message, text, files)
            # The same message makes the same id, and so is one task.
            content = [text, *(hashlib.sha256(file.data).hexdigest() for file in files)]
            unique = digest(self._team, message.context_id, message.message_id, *content, length=12)
            task_id = f"{message.message_id[:200]}@{unique}"
            session_id = message.context_id or digest(task_id, length=20)
            await self._client.submit(self._team, text, session_id=session_id, task_id=task_id, attachments=files)
        return task_id, ""

    async def _answer(self, message: a2a.Message, text: str, files: list[Attachment]) -> str:
        task = await self._task(message.task_id)
        view = task.view
        key = message.message_id
        if message.context_id not in ("", view.session_id):
            raise errors.InvalidParamsError("The task belongs to another context. Leave contextId out.")
        if any(wait.verdict and wait.verdict.key == key for wait in view.ended_waits):
            return ""
        if (wait := task.asked()) is None:
            why = "has ended" if view.result else "has asked you nothing"
            raise errors.UnsupportedOperationError(f"The task {why}. For a new task in its context, leave taskId out.")
        if files:
            raise errors.ContentTypeNotSupportedError("An answer is text. Send the files in a task of their own.")
        if wait.question:
            await self._client.answer(wait.id, text, key=key)
        elif (reason := _denial_in(text, view, wait)) is None:
            await self._client.approve(wait.id, by="a2a", key=key)
        else:
            await self._client.deny(wait.id, reason, by="a2a", key=key)
        return wait.id

    async def _follow(self, task_id: str, *, until_asked: bool, answered: str = "") -> AsyncGenerator[A2AEvent, None]:
        """Yields the task as it is, and then each change. Text that the team retracts is replaced."""
        told = None
        draft = ""
        files_told = 0
        async with contextlib.aclosing(self._client.task(task_id).watch()) as changes:
            async for view, events in changes:
                task = A2ATask(view, self._origin, approvals=self._approvals)
                for event in events:
                    if event.type == "text" and event.final and event.text:
                        yield task.text_update(event.text, append=bool(draft))
                        draft += event.text
                    elif draft and event.type in ("text_reset", "tool_started", "turn_started"):
                        draft = ""
                        yield task.text_update("", append=False)
                status = task.a2a_status()
                if told is None:
                    yield task.task()
                else:
                    for update in task.file_updates(files_told):
                        yield update
                if told and told != (status.state, status.message.message_id):
                    if view.result and view.result.status == "done":
                        yield task.last_update(view.result, draft)
                    yield task.status_update()
                told = status.state, status.message.message_id
                files_told = len(task.files())
                if until_asked and (wait := task.asked()) and wait.id != answered:
                    return


def _content_of(message: a2a.Message) -> tuple[str, list[Attachment]]:
    texts, files = [], []
    for part in message.parts:
        if part.HasField("url"):  # To fetch it would let any caller reach what this server can.
            raise errors.ContentTypeNotSupportedError("Send a file's bytes, and not its address.")
        if part.HasField("raw"):
            files.append(Attachment(part.raw, part.media_type or "application/octet-stream", part.filename or None))
        else:
            texts.append(data_text(part) if part.HasField("data") else part.text)
    return "\n".join(texts), files


def _denial_in(text: str, view: TaskView, wait: WaitView) -> str | None:
    """Returns the reason if the reply denies the call, and None if it approves. Raises if it does neither.

    It must name its call if someone else has decided another, which may be the one that the caller read.
    """
    said = _DECISION.fullmatch(text)
    is_clear = all(ended.verdict and ended.verdict.key for ended in view.ended_waits if ended.approval)
    approves = bool(said and said[1].lower() == "approve")
    if not said or not (said[2] == wait.id or (said[2] is None and is_clear)) or (approves and said[3]):
        raise errors.InvalidParamsError(
            f'Nothing was decided. Reply "approve {wait.id}", or "deny {wait.id}" and a reason.'
        )
    return None if approves else said[3]


@contextlib.contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise errors.InvalidParamsError(str(error)) from None
    except TeambusError as error:
        raise errors.InternalError(str(error)) from None
