"""What all models behind an HTTP API share: their options, compaction, and the words of their errors."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from itertools import chain

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.attachments import attachments_in
from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.messages import AssistantMessage, Json
from teambus_protocol.schema.sent import Fit, Target
from teambus_protocol.telemetry.logs import log
from teambus_worker.models.attachments import kind_of
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.compaction import Window
from teambus_worker.models.endpoint import Endpoint, shown
from teambus_worker.models.failures import CHECK_PROXY, BadRequest, CannotSee, Failed, Overflow
from teambus_worker.models.fitting import fitted
from teambus_worker.models.history import Group
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.limiter import limiter_of
from teambus_worker.models.params import applicable
from teambus_worker.models.prices import Price, Tariff, check_price
from teambus_worker.models.sender import Pacing, Sender, Transport

# Real text takes 3 to 5 bytes a token. At twice that, the server cannot have read all of a long prompt.
_SUSPECT_BYTES_PER_TOKEN = 9
_SUSPECT_FROM_BYTES = 8000


class ServedModel(Model):
    _provider = "openai"
    """As OpenTelemetry names it."""
    _takes_files_in_results = False

    def __init__(
        self,
        id: str,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        timeout: float,
        pacing: Pacing,
        context_window: int | None,
        price: Price | None,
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
        self.id, self.price = id, check_price(price)
        self._base_url, self._api_key, self._headers = base_url, api_key, dict(headers)
        self._timeout, self._pacing = timeout, pacing
        self._params = params
        self._window = Window(context_window)
        self._unseen: tuple[str, ...] = ()
        """The kinds of attachment that the server has said that it cannot take."""
        self._has_warned = False
        self._senders: dict[asyncio.AbstractEventLoop, Sender] = {}

    def __repr__(self) -> str:
        where = "" if self._base_url is None else f", base_url={shown(self._base_url)!r}"
        return f"{type(self).__name__}({self.id!r}{where})"

    def __getstate__(self) -> Json:
        return {name: value for name, value in vars(self).items() if name != "_listed_tariff"} | {"_senders": {}}

    @abstractmethod
    def _endpoint(self) -> Endpoint: ...

    @abstractmethod
    def _transport(self, endpoint: Endpoint) -> Transport: ...

    @abstractmethod
    def _hosted_tariff(self, endpoint: Endpoint) -> Tariff | None: ...

    def _tariff(self) -> Tariff | None:
        return super()._tariff() or self._listed_tariff

    @cached_property
    def _listed_tariff(self) -> Tariff | None:
        return self._hosted_tariff(self._endpoint())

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
        request.record.begin(Target(self.id, self._provider, *sender.endpoint.address))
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
        fixed = len(encode([request.system, request.tools, request.schema, request.params]))

        async def fit_to(room: int | None, fit: Fit) -> tuple[list[Group], Fit]:
            history, fit = await fitted(
                request.messages, replace(fit, room=room and room - fixed), self.id, request.read
            )
            if fit.room is not None:
                log().info("compacted the history", model=self.id, to_bytes=room)
            return history, fit

        room, is_guess, cannot_see = self._window.room(reply_tokens), False, False
        unseen = self._unseen if attachments_in(request.messages) else ()
        history, fit = await fit_to(room, Fit(unseen=unseen, files_apart=not self._takes_files_in_results))
        while True:
            request.record.fit, size = fit, fixed + fit.size
            try:
                tokens = size // 4 + (reply_tokens if isinstance(reply_tokens, int) else 0)
                completion = await sender.send(request, history, text, tokens)
                break
            except Overflow as overflow:
                is_guess = overflow.window is None
                if overflow.window:
                    self._window.learn_tokens(overflow.window)
                known = self._window.room(reply_tokens)
                room = known if known and known < size else size * 2 // 3
                history, fit = await fit_to(room, fit)
                if fixed + fit.size >= size:
                    raise
            except BadRequest as refusal:
                if not (plainer := self._plainer(fit, history, refusal)):
                    raise
                cannot_see = isinstance(refusal, CannotSee)
                history, fit = await fit_to(room, plainer)
        if is_guess and room:  # Only a size that has worked is remembered: one huge message must not teach a tiny one.
            self._window.learn_bytes(max(room, size))
        if fit.unseen != unseen:
            self._unseen = fit.unseen if cannot_see else self._unseen
            log().warning("the model refused attachments, so it is given a note of each", model=self.id)
        self._notice_truncation(size, request, completion.usage.input_tokens)
        return completion._by(self)

    def _plainer(self, fit: Fit, history: list[Group], refusal: BadRequest) -> Fit | None:
        """The next thing to try without. A file that the server cannot decode must not end the session for good."""
        messages = list(chain(*history))
        kinds = sorted({kind_of(attachment) for attachment in attachments_in(messages)})
        # Some providers refuse a call that their model did not sign, as when it takes over as a fallback.
        unsigned = any(isinstance(m, AssistantMessage) and m.calls and m.model != self.id for m in messages)
        if unsigned and not (kinds and isinstance(refusal, CannotSee)):
            return replace(fit, in_words=True)
        return replace(fit, unseen=(*fit.unseen, kinds[0])) if kinds else None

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
