"""The OpenAI-compatible routes, where a model is a team and a completion is a task."""

import asyncio
import contextlib
import functools
import string
from collections.abc import AsyncGenerator
from urllib.parse import quote, unquote

import anyio
from aiohttp import web

from teambus.client.client import Client
from teambus.client.handle import TaskHandle
from teambus.client.link import Link
from teambus.gateways.questions import answer_question, until_question
from teambus.web.bodies import Problem, as_json, read_body
from teambus.web.chat_reply import ChatReply
from teambus.web.chat_request import ChatRequest
from teambus.web.sse import EventStream
from teambus_protocol.schema.commands import Begin, Past
from teambus_protocol.schema.errors import InvalidInput, NotFound, TeambusError, TeamUnavailable
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import digest, new_id
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import Json, Message
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.text import json_text
from teambus_protocol.storage.registry import Registry, Roster
from teambus_protocol.telemetry.logs import log

SESSION_HEADER = "X-Teambus-Session"
TASK_HEADER = "X-Teambus-Task"
RESTART_SECONDS = 3.0
"""How long a request waits for a coordinator, which may be starting again."""

_PLAIN_IN_HEADERS = string.punctuation.replace("%", "")


class OpenAiApi:
    def __init__(self, client: Client, link: Link) -> None:
        self._client, self._link = client, link
        self._cancelling: set[asyncio.Task[None]] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/models", self._models),
            web.get("/v1/models/{name:.+}", self._model),
            web.post("/v1/chat/completions", self._complete),
        ]

    async def close(self) -> None:
        if self._cancelling:
            await asyncio.wait(self._cancelling, timeout=5)

    async def _models(self, _: web.Request) -> web.Response:
        rosters = sorted(await Registry(await self._link.store()).rosters(), key=lambda roster: roster.defined.name)
        return as_json({"object": "list", "data": [_as_model(each) for each in rosters if not each.defined.private]})

    async def _model(self, request: web.Request) -> web.Response:
        return as_json(_as_model(await self._roster(request.match_info["name"])))

    async def _roster(self, name: str) -> Roster:
        try:
            return await Registry(await self._link.store()).roster(name)
        except TeamUnavailable as error:
            raise Problem(404, "model_not_found", str(error), param="model") from None

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        chat = await read_body(request, ChatRequest)
        team = (await self._roster(chat.model)).current()
        chat.check(team)
        message, past, key = chat.message(), chat.past(team), request.headers.get("Idempotency-Key")
        task_id = new_id() if key is None else check_id("Idempotency-Key", key)
        # A repeat of a keyed request must come to the same session, and one with another past must not.
        session_id = _named_session(request) or digest(task_id, json_text(past), length=20)
        options: Json = {"session_id": session_id, "task_id": task_id, "attachments": message.attachments}
        begin = functools.partial(self._client.submit, team.name, message.content, **options)
        session, asker = self._client.session(team.name, session_id, create=True), None
        if key is None or not await self._is_stored(task_id):
            await self._prepare(team, session_id, past)
            if SESSION_HEADER in request.headers:
                asker = await answer_question(self._link, session, message, key)

        # Shielded, so that a caller who leaves cannot leave the task's id claimed and the task not in its inbox.
        submitting = asyncio.ensure_future(self._client.task(asker) if asker else begin(**chat.params()))
        task_id = asker or task_id
        names = {SESSION_HEADER: session_id, TASK_HEADER: task_id}
        headers = {header: quote(value, safe=_PLAIN_IN_HEADERS) for header, value in names.items()}
        answered = False
        try:
            handle, reply = await asyncio.shield(submitting), ChatReply(team.name, task_id)
            if not chat.stream:
                response = await _whole(until_question(handle, session), reply)
                response.headers.update(headers)
                answered = True
                return response
            out = EventStream(request)
            out.response.headers.update(headers)
            async with out.open():
                usage = bool(chat.stream_options and chat.stream_options.include_usage)
                await reply.stream(out, until_question(handle, session), usage=usage)
                answered = True
            return out.response
        finally:
            if not answered and key is None:  # A caller with a key may come back for the result.
                self._cancelling.add(cancelling := asyncio.create_task(_cancel(submitting)))
                cancelling.add_done_callback(self._cancelling.discard)

    async def _is_stored(self, task_id: str) -> bool:
        try:
            await self._client.task(task_id)
        except NotFound:
            return False
        return True

    async def _prepare(self, team: TeamSpec, session_id: str, past: tuple[Message, ...]) -> None:
        """Sees that the team is up, and gives a session that is new its past."""
        give_up = anyio.current_time() + RESTART_SECONDS
        while not await self._link.has_coordinator(team.name):
            if anyio.current_time() > give_up:
                cause = f"No coordinator serves {team.name!r}. Start one with `teambus up APP`."
                raise Problem(503, "team_unavailable", cause, retry=True)
            await anyio.sleep(0.1)
        if not past:
            return
        try:
            await self._client.session(team.name, session_id).get_agent_name()
        except NotFound:
            try:
                await self._link.command(team.name, session_id, Begin(Past(history=past)))
            except InvalidInput as refusal:
                # If the session is there after all, a request like this one has just begun it.
                with contextlib.suppress(NotFound):
                    await self._client.session(team.name, session_id).get_agent_name()
                    return
                raise refusal from None


async def _whole(events: AsyncGenerator[Event, None], reply: ChatReply) -> web.Response:
    try:
        [result] = [event.result async for event in events if event.result]
        return as_json(reply.whole(result))
    except (Problem, TeambusError) as error:
        return Problem.of(error).response()


async def _cancel(submitting: "asyncio.Future[TaskHandle]") -> None:
    try:
        await (await submitting).cancel()
    except InvalidInput:
        pass  # It was refused, so there is no task.
    except TeambusError as error:
        log().warning("could not cancel the task of a caller who has left", error=str(error))


def _named_session(request: web.Request) -> str | None:
    if (text := request.headers.get(SESSION_HEADER)) is None:
        return None
    return check_id(f"{SESSION_HEADER} header", unquote(text, errors="surrogateescape"))


def _as_model(roster: Roster) -> Json:
    return {"id": roster.defined.name, "object": "model", "created": int(roster.started), "owned_by": "teambus"}
