"""One remote agent, through the A2A SDK. Only this module of the worker imports that."""

import contextlib
import json
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Literal, cast

import anyio
import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError, InternalError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict

from teambus_protocol.schema.errors import AgentUnavailable, InvalidInput
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Attachment, UserMessage
from teambus_protocol.schema.text import json_text, one_line
from teambus_protocol.telemetry.logs import log
from teambus_worker.agent.progress import TurnProgress
from teambus_worker.models.endpoint import Endpoint

CARD_SECONDS = 10
POLL_SECONDS = 1
_CARD_PATH = "/.well-known/agent-card.json"

State = Literal["working", "asks", "done", "failed"]
_STATES: dict[int, State] = {
    a2a.TaskState.TASK_STATE_INPUT_REQUIRED: "asks",
    a2a.TaskState.TASK_STATE_COMPLETED: "done",
    a2a.TaskState.TASK_STATE_FAILED: "failed",
    a2a.TaskState.TASK_STATE_CANCELED: "failed",
    a2a.TaskState.TASK_STATE_REJECTED: "failed",
    a2a.TaskState.TASK_STATE_AUTH_REQUIRED: "failed",
}


class NotSent(Exception):
    """The agent certainly did not take the message. The text says why."""


class Lost(Exception):
    """The agent may have taken the message, and we cannot learn what came of it."""


@dataclass(frozen=True)
class RemoteReply:
    """How a remote task stands."""

    state: State
    text: str
    task_id: str
    context_id: str
    status: str = ""
    """Tells this status from the task's others."""
    files: tuple[Attachment, ...] = ()


class RemoteClient:
    def __init__(self, endpoint: Endpoint, http: httpx.AsyncClient, card: a2a.AgentCard) -> None:
        self._endpoint, self._streams = endpoint, card.capabilities.streaming
        self.name, self.role = card.name.strip(), one_line(card.description, 1000)
        self.examples = [example for skill in card.skills for example in skill.examples if example.strip()]
        self.skills = {skill.name: one_line(skill.description, 300) for skill in card.skills}
        config = ClientConfig(polling=True, httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
        self._client: Client = ClientFactory(config).create(card)

    async def send(
        self,
        id: str,
        said: UserMessage,
        after: RemoteReply,
        progress: TurnProgress,
        begun: Callable[[str], Awaitable[None]],
    ) -> RemoteReply:
        """`after` names the context, and the task if this answers its question. `begun` gets the task's id at once."""
        files = (a2a.Part(raw=each.data, media_type=each.media_type, filename=each.name) for each in said.attachments)
        message = a2a.Message(message_id=id, role=a2a.Role.ROLE_USER, parts=[a2a.Part(text=said.content), *files])
        message.task_id, message.context_id, task_id = after.task_id, after.context_id, ""
        seen = a2a.Task()
        try:
            async with _closing(self._client.send_message(a2a.SendMessageRequest(message=message))) as events:
                async for event in events:
                    if event.HasField("message") and not task_id:
                        return RemoteReply(
                            "done", _text(parts := event.message.parts), "", event.message.context_id, "", _files(parts)
                        )
                    if not task_id:
                        await begun(
                            task_id := event.task.id or event.status_update.task_id or event.artifact_update.task_id
                        )
                    _add_to(seen, event)
                    if _show(event, progress, after):
                        break
        except A2AError as error:
            if not task_id:
                raise (NotSent if _was_refused(error) else Lost)(self._explained(error)) from None
        if not task_id:
            raise Lost("Its reply was empty.")
        return await self.follow(task_id, after, progress, seen)

    async def follow(
        self, task_id: str, after: RemoteReply, progress: TurnProgress, seen: a2a.Task | None = None
    ) -> RemoteReply:
        """Until it has ended or has a new question. An agent that cannot be reached is waited for.

        `seen` is the task as its events have told it, which is all there is if the agent forgets a task at its end.
        """
        seen = a2a.Task() if seen is None else seen
        while True:
            with self._through_outages():
                try:
                    reply = await self.look_up(task_id)
                except TaskNotFoundError:
                    if (reply := self._reply_of(seen)).state not in ("done", "failed"):
                        raise
                if reply.state != "working" and reply.status != after.status:
                    return reply
            await anyio.sleep(POLL_SECONDS / 10 if self._streams else POLL_SECONDS)
            if self._streams:
                try:
                    async with _closing(self._client.subscribe(a2a.SubscribeToTaskRequest(id=task_id))) as events:
                        async for event in events:
                            _add_to(seen, event)
                            if _show(event, progress, after):
                                break
                except A2AError:  # It may just have ended, which the next look tells.
                    await anyio.sleep(POLL_SECONDS)

    async def look_up(self, task_id: str) -> RemoteReply:
        return self._reply_of(await self._client.get_task(a2a.GetTaskRequest(id=task_id)))

    def _reply_of(self, task: a2a.Task) -> RemoteReply:
        state, said = _STATES.get(task.status.state, "working"), _text(task.status.message.parts)
        files: tuple[Attachment, ...] = ()
        if state == "done":
            files = _files([*(part for each in task.artifacts for part in each.parts), *task.status.message.parts])
            replies = [_text(each.parts) for each in task.history if each.role == a2a.Role.ROLE_AGENT]
            said = "\n\n".join(_text(artifact.parts) for artifact in task.artifacts) or said or "".join(replies[-1:])
        elif state == "failed":
            ending = a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()
            said = f"Its task ended as {ending}: {self._endpoint.quote(said) or 'it gave no reason'}."
        return RemoteReply(state, said, task.id, task.context_id, _identity(task.status), files)

    async def is_still_asking(self, question: RemoteReply) -> bool:
        while True:
            with self._through_outages():
                return (await self.look_up(question.task_id)).status == question.status
            await anyio.sleep(POLL_SECONDS)

    async def cancel(self, task_id: str) -> None:
        try:
            await self._client.cancel_task(a2a.CancelTaskRequest(id=task_id))
        except A2AError as error:
            log().warning("a remote task could not be cancelled", cause=self._explained(error))

    @contextlib.contextmanager
    def _through_outages(self) -> Iterator[None]:
        try:
            yield
        except A2AError as error:
            if isinstance(error, TaskNotFoundError) or 400 <= _status_of(error) < 408:
                raise Lost(self._explained(error)) from None
            log().warning("waiting for a remote agent", cause=self._explained(error))

    def _explained(self, error: Exception) -> str:
        return _explained(self._endpoint, error)


@contextlib.asynccontextmanager
async def connected(endpoint: Endpoint) -> AsyncIterator[RemoteClient]:
    named = httpx.URL(endpoint.shown)

    async def add_headers(request: httpx.Request) -> None:
        """A card may name any host."""
        if (request.url.scheme, request.url.netloc) == (named.scheme, named.netloc):
            request.headers.update(endpoint.headers)

    async with httpx.AsyncClient(
        event_hooks={"request": [add_headers]},
        timeout=httpx.Timeout(None, connect=CARD_SECONDS),
        limits=httpx.Limits(max_connections=None),
        verify=ssl.create_default_context(),
        proxy=endpoint.proxy,
        trust_env=False,
    ) as http:
        resolver = A2ACardResolver(http, endpoint.shown.removesuffix(_CARD_PATH))
        try:
            card = await resolver.get_agent_card(http_kwargs={"timeout": CARD_SECONDS})
            client = RemoteClient(endpoint, http, card)
        except (A2AError, ValueError, TypeError, AttributeError) as error:
            kind = AgentUnavailable if isinstance(error.__cause__, httpx.TransportError) else InvalidInput
            raise kind(f"There is no usable A2A card under {endpoint.shown}. {_explained(endpoint, error)}") from None
        yield client


def _closing(
    events: AsyncIterator[a2a.StreamResponse],
) -> AbstractAsyncContextManager[AsyncIterator[a2a.StreamResponse]]:
    return contextlib.aclosing(cast(AsyncGenerator[a2a.StreamResponse, None], events))


def _show(event: a2a.StreamResponse, progress: TurnProgress, after: RemoteReply) -> bool:
    """Passes on its text, and says whether the task has come to rest."""
    if event.HasField("artifact_update"):
        if not event.artifact_update.append:
            progress.reset()
        progress.write(_text(event.artifact_update.artifact.parts))
        return False
    status = event.task.status if event.HasField("task") else event.status_update.status
    if status.state not in _STATES and (said := _text(status.message.parts)):
        progress.tool_progress(None, said)
    return status.state in _STATES and _identity(status) != after.status


def _add_to(task: a2a.Task, event: a2a.StreamResponse) -> None:
    if event.HasField("task"):
        task.CopyFrom(event.task)
    elif event.HasField("status_update"):
        task.id, task.context_id = event.status_update.task_id, event.status_update.context_id
        task.status.CopyFrom(event.status_update.status)
    elif event.HasField("artifact_update"):
        new = event.artifact_update.artifact
        known = next((each for each in task.artifacts if each.artifact_id == new.artifact_id), None)
        if known is None:
            task.artifacts.append(new)
        elif event.artifact_update.append:
            known.parts.extend(new.parts)
        else:
            known.CopyFrom(new)


def data_text(part: a2a.Part) -> str:
    """Returns a part's data as JSON. Protobuf has only floats, and an order's number must not read 1042.0."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() and abs(value) <= 2**53 else value

    return json_text(json.loads(json_text(MessageToDict(part.data)), parse_float=number))


def _files(parts: Iterable[a2a.Part]) -> tuple[Attachment, ...]:
    """Those that came as bytes. An address is only passed on, since to fetch it would let the agent steer us."""
    return tuple(
        Attachment(part.raw, part.media_type or "application/octet-stream", part.filename or None)
        for part in parts
        if part.raw
    )


def _identity(status: a2a.TaskStatus) -> str:
    return digest(str(status.state), status.message.message_id or status.timestamp.ToJsonString(), length=12)


def _text(parts: Iterable[a2a.Part]) -> str:
    """Pieces of text run together, since a streamed answer has a part for each."""
    text = ""
    for part in parts:
        if part.HasField("text"):
            text += part.text
        else:
            file = f"[A file: {part.url or part.filename or part.media_type}]"
            text += "\n" * bool(text) + (data_text(part) if part.HasField("data") else file)
    return text


def _status_of(error: BaseException) -> int:
    return error.__cause__.response.status_code if isinstance(error.__cause__, httpx.HTTPStatusError) else 0


def _was_refused(error: A2AError) -> bool:
    """Whether the request never arrived, or was answered with a no."""
    cause = error.__cause__
    if isinstance(error, A2AClientError | InternalError):
        return isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) or 300 <= _status_of(error) < 500
    return True


def _explained(endpoint: Endpoint, error: Exception) -> str:
    remedy = "Check that the agent is up, that this is its URL, and that it speaks JSON-RPC or HTTP+JSON."
    if _status_of(error) in (401, 403):
        remedy = "Check headers=, which are sent only to the very host and port in the URL."
    return f"{endpoint.quote(str(error).partition('For more information')[0])}. {remedy}"
