"""What all models behind an HTTP API share: their options, compaction, and the words of their errors."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.compaction import Window, compacted, size_of
from teambus_worker.models.endpoint import Endpoint, shown
from teambus_worker.models.failures import CHECK_PROXY, BadRequest, Failed, Overflow
from teambus_worker.models.history import Group, calls_told, grouped
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.limiter import limiter_of
from teambus_worker.models.params import applicable
from teambus_worker.models.sender import Pacing, Sender, Transport

# Real text takes 3 to 5 bytes a token. At twice that, the server cannot have read all of a long prompt.
_SUSPECT_BYTES_PER_TOKEN = 9
_SUSPECT_FROM_BYTES = 8000


class ServedModel(Model):
    def __init__(
        self,
        id: str,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        timeout: float,
        pacing: Pacing,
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
        if context_window is not None:
            check_count("context_window", context_window)
        self.id = id
        self._base_url, self._api_key, self._headers = base_url, api_key, dict(headers)
        self._timeout, self._pacing = timeout, pacing
        self._params = params
        self._window = Window(context_window)
        self._has_warned = False
        self._senders: dict[asyncio.AbstractEventLoop, Sender] = {}

    def __repr__(self) -> str:
        where = "" if self._base_url is None else f", base_url={shown(self._base_url)!r}"
        return f"{type(self).__name__}({self.id!r}{where})"

    def __getstate__(self) -> Json:
        return self.__dict__ | {"_senders": {}}

    @abstractmethod
    def _endpoint(self) -> Endpoint: ...

    @abstractmethod
    def _transport(self, endpoint: Endpoint) -> Transport: ...

    def check(self) -> None:
        """Raises `InvalidInput` if the arguments and the environment name no usable server. Calls no model."""
        self._endpoint()

    async def open(self) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._senders:
            endpoint = self._endpoint()
            self._senders[loop] = Sender(self.id, endpoint, self._transport(endpoint), self._pacing)
            if self._pacing.max_concurrency:
                limiter_of(endpoint.shown).add_limit(self._pacing.max_concurrency)
        self._senders[loop].users += 1
        self._senders[loop].facts()

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        if sender := self._senders.get(loop):
            sender.users -= 1
            if not sender.users:
                del self._senders[loop]
                if self._pacing.max_concurrency:
                    limiter_of(sender.endpoint.shown).remove_limit(self._pacing.max_concurrency)
                with anyio.CancelScope(shield=True):
                    await sender.close()

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        await self.open()  # So that the connections outlast this call, whoever else closes the model.
        sender = self._senders[asyncio.get_running_loop()]
        try:
            if not sender.endpoint.proxy_is_valid:  # Not an error at start-up, since a fallback may need no proxy.
                raise Failed("the proxy's address is not like http://host:3128", CHECK_PROXY)
            params = applicable(self._params | request.params, request)
            return await self._fit_and_ask(sender, replace(request, params=params), text)
        except Failed as failure:
            where, cause = sender.endpoint.shown, sender.endpoint.quote(failure.cause)
            raise ModelError(f"The model {self.id!r} at {where} failed: {cause}. {failure.remedy}") from None
        finally:
            await self.close()

    async def _fit_and_ask(self, sender: Sender, request: ModelRequest, text: TextSink) -> Completion:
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
                tokens = size // 4 + (reply_tokens if isinstance(reply_tokens, int) else 0)
                completion = await sender.send(request, history, text, tokens)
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
