"""What all models behind an HTTP API share: their options, their connections, and the words of their errors."""

import asyncio
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_protocol.schema.messages import Json
from teambus_protocol.schema.sent import Target
from teambus_worker.models.asking import Asking, Lessons
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.compaction import Window
from teambus_worker.models.endpoint import Endpoint, shown
from teambus_worker.models.failures import CHECK_PROXY, Failed
from teambus_worker.models.limiter import limiter_of
from teambus_worker.models.params import applicable
from teambus_worker.models.prices import Price, Tariff, check_price
from teambus_worker.models.sender import Pacing, Sender, Transport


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
        self._lessons = Lessons(Window(context_window), self._takes_files_in_results)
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

    def _room(self) -> int | None:
        return self._lessons.window.room(None)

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
            self._senders[loop] = Sender(self.id, endpoint, self._transport(endpoint), self._pacing, self._priced)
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
            params = request.record.params = applicable(self._params | request.params, request)
            return (await Asking(self.id, sender, self._lessons, replace(request, params=params)).reply(text))._by(self)
        except Failed as failure:
            where, cause = sender.endpoint.shown, sender.endpoint.quote(failure.cause)
            raise ModelError(f"The model {self.id!r} at {where} failed: {cause}. {failure.remedy}") from None
        finally:
            await self.close()
