"""A model behind its provider's own API."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from teambus_protocol.schema.errors import InvalidInput, MissingExtra
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import Json
from teambus_worker.models.endpoint import Endpoint, endpoint_at
from teambus_worker.models.params import check_params
from teambus_worker.models.prices import Price, Tariff, hosted_tariff
from teambus_worker.models.provider.catalogue import PROVIDERS, names_a_provider
from teambus_worker.models.sender import Pacing, Transport
from teambus_worker.models.served import ServedModel


class ProviderModel(ServedModel):
    """A model at Anthropic, OpenAI's Responses API, Gemini or Bedrock. Needs the `providers` extra.

    Args:
        id: "anthropic:", "openai-responses:", "google:" or "bedrock:", and then the model's name there.
        base_url: A gateway that speaks the provider's API.
        api_key: Defaults to the provider's usual variable, unless `base_url` is given.
        cache: Whether to have the provider cache prompts, or for how long, such as "1h".
        **params: `temperature`, `max_tokens` and the like, `thinking`, and pydantic-ai's settings for this provider,
            such as `anthropic_thinking`.

    The other arguments are as for `OpenAIChat`.
    """

    _takes_files_in_results = True

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 300,
        retries: int | None = None,
        outage_timeout: float | None = 600,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        max_concurrency: int | None = None,
        context_window: int | None = None,
        price: Price | None = None,
        cache: bool | str = True,
        **params: Any,
    ) -> None:
        if not (isinstance(id, str) and names_a_provider(id)):
            raise InvalidInput(
                f"{id!r} names no provider's model. Write one of {', '.join(PROVIDERS)}, a colon and the model's "
                'name, as in "anthropic:claude-sonnet-5-5". For any other server, use OpenAIChat.'
            )
        self._prefix = id.partition(":")[0]
        own = ("thinking", "extra_body", PROVIDERS[self._prefix].settings_prefix)
        check_params({name: value for name, value in params.items() if not (name in own or name.startswith(own[-1]))})
        if cache not in (True, False, "5m", "30m", "1h", "12h"):
            raise InvalidInput(f'cache must be True, False, "5m", "30m", "1h" or "12h", not {cache!r}.')
        defaults: Json = {"cache": cache} | ({"openai_store": False} if self._prefix == "openai-responses" else {})
        settings = defaults | check_json("model parameters", params)
        pacing = Pacing(retries, outage_timeout, max_concurrency, requests_per_minute, tokens_per_minute)
        super().__init__(id, base_url, api_key, headers, timeout, pacing, context_window, price, settings)
        self._provider = PROVIDERS[self._prefix].traced_as

    def _endpoint(self) -> Endpoint:
        provider = PROVIDERS[self._prefix]
        if not all(map(_is_installed, ("pydantic_ai", provider.sdk))):
            raise MissingExtra.of(f"The model {self.id!r}", "providers")
        source, url, key = "base_url", self._base_url, self._api_key
        if url is None:
            source, url = provider.url_variable, os.environ.get(provider.url_variable) or provider.url
            key = key or next((found for name in provider.key_variables if (found := os.environ.get(name))), None)
        if self._prefix == "bedrock":
            from teambus_worker.models.provider.bedrock import checked_url

            url = checked_url(self.id, url, has_key=bool(key))
        elif not (key and key.strip()):
            variable = provider.key_variables[0]
            remedy = f"Set {variable}, or pass api_key=."
            if self._base_url is not None:
                remedy = f"Pass api_key=, since {variable} is not sent to an explicit base_url."
            raise InvalidInput(f"The model {self.id!r} has no key. {remedy}")
        endpoint = endpoint_at(source, url, key, self._headers)
        if endpoint.query or urlsplit(url).username:
            raise InvalidInput(f"{source} has a query or a login, which {self.id!r} cannot send. Use headers= instead.")
        return endpoint

    def _hosted_tariff(self, endpoint: Endpoint) -> Tariff | None:
        return hosted_tariff(self.id.partition(":")[2], endpoint.shown, PROVIDERS[self._prefix].priced_as)

    def _transport(self, endpoint: Endpoint) -> Transport:
        from teambus_worker.models.provider.connection import Connection

        return Connection(self.id, endpoint, self._params, self._timeout)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:  # Its parent package is missing.
        return False
