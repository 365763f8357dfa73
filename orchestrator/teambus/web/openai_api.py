"""The OpenAI-compatible routes, where a model is a team and a completion is a task."""

import asyncio
import hashlib
import hmac
import string
from collections.abc import AsyncGenerator, Awaitable
from urllib.parse import quote, unquote

import anyio
from aiohttp import web

from teambus import Client, OpenRequest, Session, TaskHandle
from teambus.gateways.questions import open_question, until_question
from teambus.web.bodies import NEVER_REPEATED, Problem, as_json, read_body, read_bytes
from teambus.web.chat_reply import ChatReply
from teambus.web.chat_request import ChatRequest
from teambus.web.sse import EventStream
from teambus_protocol.schema.errors import InvalidInput, NotFound, StoreFull, TeamUnavailable
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.limits import check_id
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.text import json_text

SESSION_HEADER = "X-Teambus-Session"
TASK_HEADER = "X-Teambus-Task"
REPEAT_HEADER = "X-Stainless-Retry-Count"
GRACE_SECONDS = 10.0
"""OpenAI's clients wait up to 8 s before they repeat a request."""
RESTART_SECONDS = 3.0
"""How long a request waits for a coordinator, which may be starting again."""

_PLAIN_IN_HEADERS = string.punctuation.replace("%", "")


class OpenAiApi:
    def __init__(self, client: Client, token: str | None, grace: float) -> None:
        self._client = client
        self._token = token or ""
        self._requests = client.open_requests(grace)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/models", self._models),
            web.get("/v1/models/{name:.+}", self._model),
            web.post("/v1/chat/completions", self._complete),
        ]

    async def close(self) -> None:
        await self._requests.close()

    async def _models(self, _: web.Request) -> web.Response:
        return as_json({"object": "list", "data": [await self._as_model(team) for team in await self._client.teams()]})

    async def _model(self, request: web.Request) -> web.Response:
        return as_json(await self._as_model(await self._team(request.match_info["name"])))

    async def _as_model(self, team: TeamSpec) -> Json:
        created = int(await self._client.started_at(team.name))
        return {"id": team.name, "object": "model", "created": created, "owned_by": "teambus"}

    async def _team(self, name: str) -> TeamSpec:
        try:
            return await self._client.team(name)
        except TeamUnavailable as error:
            raise Problem(404, "model_not_found", str(error), param="model") from None

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        chat = await read_body(request, ChatRequest)
        chat.check_size()
        team = await self._team(chat.model)
        chat.check(team)
        completion = Completion(self._client, request, chat, team)
        if (key := request.headers.get("Idempotency-Key")) is not None:
            return await completion.run_with_key(check_id("Idempotency-Key", key))
        async with self._requests.hold(await self._fingerprint(request), is_repeat=_is_repeat(request)) as held:
            return await completion.run_held(held)

    async def _fingerprint(self, request: web.Request) -> str:
        """Returns what a request shares with its repeats: a digest of its token, its session and its body.

        Keyed by the server's token, it cannot be used to guess the body by someone who can only read the bus.
        """
        sender = digest(request.headers.get("Authorization", ""), request.headers.get(SESSION_HEADER, ""))
        found = hmac.new(self._token.encode(), sender.encode(), hashlib.sha256)
        found.update(await read_bytes(request))
        return found.hexdigest()[:32]


class Completion:
    """One attempt at a chat completion: its task is found or made, and its outcome is sent."""

    def __init__(self, client: Client, request: web.Request, chat: ChatRequest, team: TeamSpec) -> None:
        self._client = client
        self._request = request
        self._chat = chat
        self._team = team
        self._message = chat.message()
        self._preface = chat.preface()
        self._past = chat.past(team)
        self._named_session = _named_session(request)
        self._answered = False

    async def run_with_key(self, key: str) -> web.StreamResponse:
        """Runs the task that has the key as its id. It is never cancelled, since the caller may come back for it."""
        # A repeat must come to the same session, and a request with another past must not.
        session = self._session(digest(key, json_text((*self._preface, *self._past)), length=20))
        if not await self._is_stored(key):
            await self._prepare(session)
            if self._named_session and (task_id := await session.task_answered_with(key)):
                return await self._reply(session, task_id, self._client.task(task_id))
            if self._named_session and (question := await open_question(session, self._message)):
                answering = self._answer(question.id, question.task_id, key)
                return await self._reply(session, question.task_id, answering)
        # Shielded, so that a caller who leaves cannot leave the task's id claimed and the task not in its inbox.
        return await self._reply(session, key, asyncio.shield(self._submit(session, key)))

    async def run_held(self, held: OpenRequest) -> web.StreamResponse:
        """Runs the task of a request that has no key, or goes on with what an earlier attempt began."""
        session = self._session(digest(held.id, length=20))
        try:
            if not held.question and not await self._is_stored(held.id):
                await self._prepare(session)
                if self._named_session and (question := await open_question(session, self._message)):
                    await held.choose_question(question.id, question.task_id)
            if held.question:
                question_id, task_id = held.question
                return await self._reply(session, task_id, held.start(self._answer(question_id, task_id, held.id)))
            return await self._reply(session, held.id, held.start(self._submit(session, held.id)))
        except InvalidInput:
            self._answered = True  # With a refusal, which no client repeats.
            raise
        finally:
            held.answered = self._answered

    def _session(self, unless_named: str) -> Session:
        return self._client.session(self._team.name, self._named_session or unless_named, create=True)

    async def _is_stored(self, task_id: str) -> bool:
        try:
            await self._client.task(task_id)
        except NotFound:
            return False
        return True

    async def _prepare(self, session: Session) -> None:
        """Sees that the team is up, and gives a session that is new its past."""
        give_up = anyio.current_time() + RESTART_SECONDS
        while not await self._client.is_served(session.team):
            if anyio.current_time() > give_up:
                cause = f"No coordinator serves {session.team!r}. Start one with `teambus up APP`."
                raise Problem(503, "team_unavailable", cause, retry=True)
            await anyio.sleep(0.1)
        if self._preface or self._past:
            await session.begin(self._past, preface=self._preface)

    async def _submit(self, session: Session, task_id: str) -> TaskHandle:
        return await self._client.submit(
            session.team,
            self._message.content,
            session_id=session.id,
            task_id=task_id,
            attachments=self._message.attachments,
            **self._chat.params(),
        )

    async def _answer(self, question_id: str, task_id: str, key: str) -> TaskHandle:
        await self._client.answer(question_id, self._message.content, key=key)
        return self._client.task(task_id)

    async def _reply(self, session: Session, task_id: str, storing: Awaitable[TaskHandle]) -> web.StreamResponse:
        """Waits for the task to be stored, and sends its outcome. From here on, its tools may run."""
        names = {SESSION_HEADER: session.id, TASK_HEADER: task_id}
        headers = {header: quote(value, safe=_PLAIN_IN_HEADERS) for header, value in names.items()}
        reply = ChatReply(session.team, task_id)
        handle = None
        try:
            handle = await storing
            if self._chat.stream:
                return await self._stream(reply, until_question(handle, session), headers)
            [result] = [event.result async for event in until_question(handle, session) if event.result]
            self._answered = True
            response = as_json(reply.whole(result))
        except Exception as error:
            if handle is None and isinstance(error, InvalidInput | StoreFull):  # It was refused, so nothing has run.
                raise
            problem = Problem.of(error)
            response = Problem(NEVER_REPEATED, problem.code, str(problem)).response()
        response.headers.update(headers)
        return response

    async def _stream(
        self, reply: ChatReply, events: AsyncGenerator[Event, None], headers: dict[str, str]
    ) -> web.StreamResponse:
        out = EventStream(self._request)
        out.response.headers.update(headers)
        options = self._chat.stream_options
        async with out.open():
            try:
                await reply.stream(out, events, usage=bool(options and options.include_usage))
            except Problem:  # The task has failed, and the stream ends by saying so.
                self._answered = True
                raise
            self._answered = True
        return out.response


def _is_repeat(request: web.Request) -> bool:
    return request.headers.get(REPEAT_HEADER, "").strip() not in ("", "0")


def _named_session(request: web.Request) -> str | None:
    if (text := request.headers.get(SESSION_HEADER)) is None:
        return None
    return check_id(f"{SESSION_HEADER} header", unquote(text, errors="surrogateescape"))
