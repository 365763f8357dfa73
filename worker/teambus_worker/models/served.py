"""What all models behind an HTTP API share: their options, retries, compaction, and the words of their errors."""

import asyncio
import random
import time
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.compaction import Window, compacted, size_of
from teambus_worker.models.endpoint import Endpoint, shown
from teambus_worker.models.failures import CHECK_PROXY, BadRequest, Failed, Overflow, Slip, Transient, Unreachable
from teambus_worker.models.history import Group, calls_told, grouped
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.limiter import limiter_of
from teambus_worker.models.params import applicable

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 60
_RETRIES_OF_A_SLIP = 2  # The server is well, so this holds even where `retries` is 0.
_PATIENCE_WITH_A_NEW_URL = 1.0
# Real text takes 3 to 5 bytes a token. At twice that, the server cannot have read all of a long prompt.
_SUSPECT_BYTES_PER_TOKEN = 9
_SUSPECT_FROM_BYTES = 8000


class Transport(Protocol):
    """Speaks one API, over connections that belong to one event loop."""

    async def send(self, request: ModelRequest, history: list[Group], text: TextSink) -> Completion:
        """One attempt. Raises `Failed`, and leaves `text` empty then."""

    async def close(self) -> None: ...


@dataclass
class _Opened:
    endpoint: Endpoint
    transport: Transport
    users: int = 0
    has_answered: bool = False


class ServedModel(Model):
    def __init__(
        self,
        id: str,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        timeout: float,
        retries: int,
        max_concurrency: int | None,
        context_window: int | None,
        params: Json,
    ) -> None:
        if not isinstance(id, str) or not id.strip():
            raise InvalidInput(f"A model's id must be its name at the server, not {id!r}.")
        if not (isinstance(base_url, str | None) and isinstance(api_key, str | None)):
            raise InvalidInput("base_url and api_key must be text. Convert them with str().")
        headers = headers or {}
        if not isinstance(headers, Mapping) or not all(isinstance(s, str) for pair in headers.items() for s in pair):
            raise InvalidInput("headers must be a dict of text to text.")
        check_seconds("A model's timeout", timeout)
        check_count("retries", retries, 0)
        for name, count in ("max_concurrency", max_concurrency), ("context_window", context_window):
            if count is not None:
                check_count(name, count)
        self.id = id
        self._base_url, self._api_key, self._headers = base_url, api_key, dict(headers)
        self._timeout, self._retries, self._max_concurrency = timeout, retries, max_concurrency
        self._params = params
        self._window = Window(context_window)
        self._has_warned = False
        self._opened: dict[asyncio.AbstractEventLoop, _Opened] = {}

    def __repr__(self) -> str:
        where = "" if self._base_url is None else f", base_url={shown(self._base_url)!r}"
        return f"{type(self).__name__}({self.id!r}{where})"

    def __getstate__(self) -> Json:
        return self.__dict__ | {"_opened": {}}

    @abstractmethod
    def _endpoint(self) -> Endpoint: ...

    @abstractmethod
    def _transport(self, endpoint: Endpoint) -> Transport: ...

    def check(self) -> None:
        """Raises `InvalidInput` if the arguments and the environment name no usable server. Calls no model."""
        self._endpoint()

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._opened:
            endpoint = self._endpoint()
            self._opened[loop] = _Opened(endpoint, self._transport(endpoint))
            if self._max_concurrency:
                limiter_of(endpoint.shown).add_limit(self._max_concurrency)
        self._opened[loop].users += 1

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if opened := self._opened.get(loop):
            opened.users -= 1
            if not opened.users:
                del self._opened[loop]
                if self._max_concurrency:
                    limiter_of(opened.endpoint.shown).remove_limit(self._max_concurrency)
                with anyio.CancelScope(shield=True):
                    await opened.transport.close()

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        await self.open()  # So that the connections outlast this call, whoever else closes the model.
        opened = self._opened[asyncio.get_running_loop()]
        try:
            if not opened.endpoint.proxy_is_valid:  # Not an error at start-up, since a fallback may need no proxy.
                raise Failed("the proxy's address is not like http://host:3128", CHECK_PROXY)
            params = applicable(self._params | request.params, request)
            return await self._fit_and_ask(opened, replace(request, params=params), text)
        except Failed as failure:
            where, cause = opened.endpoint.shown, opened.endpoint.quote(failure.cause)
            raise ModelError(f"The model {self.id!r} at {where} failed: {cause}. {failure.remedy}") from None
        finally:
            await self.close()

    async def _fit_and_ask(self, opened: _Opened, request: ModelRequest, text: TextSink) -> Completion:
        """Asks, and asks again for as long as a refusal shows how to change the history."""
        reply_tokens = request.params.get("max_completion_tokens") or request.params.get("max_tokens")
        whole = grouped(request.messages)
        fixed = len(encode([request.system, request.tools, request.schema, request.params]))
        whole_size = fixed + size_of(whole)

        def fitted(room: int | None) -> tuple[list[Group], int]:
            if room is None or whole_size <= room:
                return whole, whole_size
            log().info("compacted the history", model=self.id, from_bytes=whole_size, to_bytes=room)
            kept = compacted(whole, room - fixed)
            return kept, fixed + size_of(kept)

        room, is_guess = self._window.room(reply_tokens), False
        history, size = fitted(room)
        while True:
            try:
                completion = await self._ask(opened, request, history, text)
                break
            except Overflow as overflow:
                is_guess = overflow.window is None
                if overflow.window:
                    self._window.learn_tokens(overflow.window)
                known, refused = self._window.room(reply_tokens), size
                room = known if known and known < size else size * 2 // 3
                history, size = fitted(room)
                if size >= refused:
                    raise
            except BadRequest:
                # Some providers refuse a call that their model did not sign, as when it takes over as a fallback.
                in_words = list(calls_told(whole, lambda reply: reply.model != self.id))
                if in_words == whole:
                    raise
                whole = in_words
                history, size = fitted(room)
        if is_guess and room:  # Only a size that has worked is remembered: one huge message must not teach a tiny one.
            self._window.learn_bytes(max(room, size))
        self._notice_truncation(size, request, completion.usage.input_tokens)
        return completion._by(self.id)

    async def _ask(self, opened: _Opened, request: ModelRequest, history: list[Group], text: TextSink) -> Completion:
        """The one layer of retries."""
        started, failures = time.monotonic(), 0
        while True:
            try:
                async with limiter_of(opened.endpoint.shown):
                    completion = await opened.transport.send(request, history, text)
                opened.has_answered = True
                return completion
            except Failed as failure:
                opened.has_answered |= not isinstance(failure, Unreachable)
                retries = max(self._retries, _RETRIES_OF_A_SLIP) if isinstance(failure, Slip) else self._retries
                if not isinstance(failure, Transient) or failures >= retries or failure.wait > _LONGEST_PAUSE:
                    raise
                backoff = min(_FIRST_PAUSE * 2 ** min(failures, 8), _LONGEST_PAUSE)
                pause = failure.wait + backoff * random.uniform(0.5, 1)
                # A server that has answered before may be restarting. One that never has is more likely a typo.
                if opened.has_answered:
                    cause = opened.endpoint.quote(failure.cause)
                    log().warning("retrying the model", model=self.id, cause=cause, seconds=round(pause, 1))
                elif time.monotonic() + pause - started > _PATIENCE_WITH_A_NEW_URL:
                    raise
            failures += 1
            await anyio.sleep(pause)

    def _notice_truncation(self, size: int, request: ModelRequest, tokens: int) -> None:
        if self._has_warned or size < _SUSPECT_FROM_BYTES or not 0 < tokens * _SUSPECT_BYTES_PER_TOKEN < size:
            return
        self._has_warned = True
        log().warning(
            "the server seems to have cut the prompt in silence",
            model=self.id,
            agent=request.agent_name,
            reported_tokens=tokens,
            estimated_tokens=size // 4,
            remedy="Raise the server's context size (Ollama: OLLAMA_CONTEXT_LENGTH), and set context_window to match.",
        )
