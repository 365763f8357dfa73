"""A model behind any server that speaks OpenAI's chat-completions protocol."""

import asyncio
import random
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from teambus_protocol.errors import InvalidInput, ModelError
from teambus_protocol.limits import check_count, check_json, check_seconds
from teambus_protocol.logs import log
from teambus_protocol.messages import Json
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.compaction import Window, compacted
from teambus_worker.models.endpoint import Endpoint, find_endpoint
from teambus_worker.models.failures import Failed, Overflow, Transient, Unreachable
from teambus_worker.models.lenient import encode
from teambus_worker.models.params import TOOL_PARAMS, check_params
from teambus_worker.models.prompt import chat_messages, chat_tools, grouped, response_format
from teambus_worker.models.reply import Reply

if TYPE_CHECKING:
    from teambus_worker.models.connection import Connection

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60
_PATIENCE_WITH_A_NEW_URL = 1.0
# Real text takes 3 to 5 bytes a token. At twice that, the server cannot have read all of a long prompt.
_SUSPECT_BYTES_PER_TOKEN = 9
_SUSPECT_FROM_BYTES = 8000


class OpenAIChat(Model):
    """A model at OpenAI, or behind llama.cpp, vLLM, Ollama or any other compatible server.

    Args:
        id: The model's name at that server.
        base_url: Defaults to `OPENAI_BASE_URL`, and then to OpenAI if there is a key.
        api_key: Defaults to `OPENAI_API_KEY`, unless `base_url` is given.
        headers: Sent with every request, and kept as secret as the key.
        timeout: Seconds for which the server may send nothing.
        retries: Further attempts after a failure that may pass.
        max_concurrency: Requests in flight to this base URL, from all the models in a process.
        context_window: In tokens. Without it, history is compacted only once the server has refused a prompt.
        extra_body: Fields of the server's own, added to every request. None removes a field.
        **params: `temperature`, `max_tokens` and the like.
    """

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300,
        retries: int = 3,
        max_concurrency: int | None = None,
        context_window: int | None = None,
        extra_body: Json | None = None,
        **params: Any,
    ) -> None:
        if not isinstance(id, str) or not id.strip():
            raise InvalidInput(f"A model's id must be its name at the server, not {id!r}.")
        if not (isinstance(base_url, str | None) and isinstance(api_key, str | None)):
            raise InvalidInput("base_url and api_key must be text. Convert them with str().")
        headers = headers or {}
        if not isinstance(headers, Mapping) or not all(isinstance(s, str) for pair in headers.items() for s in pair):
            raise InvalidInput("headers must be a dict of text to text.")
        check_params(params)
        check_seconds("A model's timeout", timeout)
        check_count("retries", retries, 0)
        for name, count in ("max_concurrency", max_concurrency), ("context_window", context_window):
            if count is not None:
                check_count(name, count)
        self.id = id
        self._base_url, self._api_key, self._headers = base_url, api_key, dict(headers)
        self._timeout, self._retries, self._max_concurrency = timeout, retries, max_concurrency
        self._window = Window(context_window)
        self._fields: Json = {"model": id, "stream": True, "stream_options": {"include_usage": True}}
        self._fields |= check_json("model parameters", params) | check_json("extra_body", extra_body or {})
        self._has_warned = False
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}
        if base_url is not None:
            self.check()

    def __repr__(self) -> str:
        where = "" if self._base_url is None else f", base_url={self._endpoint().shown!r}"
        return f"OpenAIChat({self.id!r}{where})"

    def __getstate__(self) -> Json:
        return self.__dict__ | {"_connections": {}}

    def check(self) -> None:
        """Raises `InvalidInput` if the arguments and the environment name no usable server. Does no I/O."""
        self._endpoint()

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._connections:
            from teambus_worker.models.connection import Connection

            self._connections[loop] = Connection(self._endpoint(), self._timeout, self._max_concurrency)
        self._connections[loop].users += 1

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if connection := self._connections.get(loop):
            connection.users -= 1
            if not connection.users:
                del self._connections[loop]
                connection.close()

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        await self.open()  # So that the connections outlast this call, whoever else closes the model.
        connection = self._connections[asyncio.get_running_loop()]
        try:
            return await self._fit_and_ask(connection, request, text)
        except Failed as failure:
            endpoint = connection.endpoint
            cause = endpoint.quote(failure.cause)
            raise ModelError(f"The model {self.id!r} at {endpoint.shown} failed: {cause}. {failure.remedy}") from None
        finally:
            await self.close()

    def _endpoint(self) -> Endpoint:
        return find_endpoint(self._base_url, self._api_key, self._headers)

    async def _fit_and_ask(self, connection: "Connection", request: ModelRequest, text: TextSink) -> Completion:
        """Asks, and asks again with a changed request for as long as a refusal shows what to change."""
        fields = self._fields | request.params
        reply_tokens = fields.get("max_completion_tokens") or fields.get("max_tokens")
        room, is_guess = self._window.room(reply_tokens), False
        body = self._body(request, room)
        while True:
            try:
                completion = await self._ask(connection, body, request, text)
                break
            except Overflow as overflow:
                is_guess = overflow.window is None
                if overflow.window:
                    self._window.learn_tokens(overflow.window)
                known = self._window.room(reply_tokens)
                room = known if known and known < len(body) else len(body) * 2 // 3
                refused, body = body, self._body(request, room)
                if len(body) >= len(refused):
                    raise
            except Failed as failure:
                if "stream_options" not in failure.cause:
                    raise
                self._fields["stream_options"] = None
                refused, body = body, self._body(request, room)
                if body == refused:
                    raise
        if is_guess and room:  # Only a size that has worked is remembered: one huge message must not teach a tiny one.
            self._window.learn_bytes(max(room, len(body)))
        self._notice_truncation(body, request, completion.usage.input_tokens)
        return completion

    def _body(self, request: ModelRequest, room: int | None) -> bytes:
        fields = self._fields | request.params
        if request.tools:
            fields |= {"tools": chat_tools(request.tools), "response_format": None}
        else:
            fields |= dict.fromkeys(TOOL_PARAMS)
            if request.schema is not None:
                fields["response_format"] = response_format(request.schema)
        if not fields["stream"]:
            fields["stream_options"] = None
        fields = {name: value for name, value in fields.items() if value is not None}
        groups = grouped(request.messages)
        body = encode(fields | {"messages": chat_messages(request.system, groups, self.id, request.agent_name)})
        if room is None or len(body) <= room:
            return body
        groups = compacted(groups, room - len(encode([fields, request.system])))
        log().info("compacted the history", model=self.id, from_bytes=len(body), to_bytes=room)
        return encode(fields | {"messages": chat_messages(request.system, groups, self.id, request.agent_name)})

    async def _ask(self, connection: "Connection", body: bytes, request: ModelRequest, text: TextSink) -> Completion:
        """The one layer of retries."""
        started, failures = time.monotonic(), 0
        while True:
            reply = Reply(request, text)
            try:
                await connection.post(body, reply)
                return reply.completion(self.id)
            except Failed as failure:
                reply.retract()
                if not isinstance(failure, Transient) or failures == self._retries or failure.wait > _LONGEST_PAUSE:
                    raise
                pause = failure.wait + min(_FIRST_PAUSE * 2 ** min(failures, 8), _LONGEST_PAUSE) * random.uniform(
                    0.5, 1
                )
                # A server that has answered before may be restarting. One that never has is more likely a typo.
                if isinstance(failure, Unreachable) and not connection.has_answered:
                    if time.monotonic() + pause - started > _PATIENCE_WITH_A_NEW_URL:
                        raise
                else:
                    cause = connection.endpoint.quote(failure.cause)
                    log().warning("retrying the model", model=self.id, cause=cause, seconds=round(pause, 1))
            failures += 1
            await asyncio.sleep(pause)

    def _notice_truncation(self, body: bytes, request: ModelRequest, tokens: int) -> None:
        if self._has_warned or len(body) < _SUSPECT_FROM_BYTES or not 0 < tokens * _SUSPECT_BYTES_PER_TOKEN < len(body):
            return
        self._has_warned = True
        log().warning(
            "the server seems to have cut the prompt in silence",
            model=self.id,
            agent=request.agent_name,
            reported_tokens=tokens,
            estimated_tokens=len(body) // 4,
            remedy="Raise the server's context size (Ollama: OLLAMA_CONTEXT_LENGTH), and set context_window to match.",
        )
