"""A model behind any server that speaks OpenAI's chat-completions protocol."""

import os
from collections.abc import Mapping
from typing import Any

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import Json
from teambus_worker.models.endpoint import OPENAI_URL, Endpoint, endpoint_at
from teambus_worker.models.openai.dialect import Dialect
from teambus_worker.models.params import check_params
from teambus_worker.models.prices import Price, Tariff, hosted_tariff
from teambus_worker.models.sender import Pacing, Transport
from teambus_worker.models.served import ServedModel


class OpenAIChat(ServedModel):
    """A model at OpenAI, or behind llama.cpp, vLLM, Ollama or any other compatible server.

    Args:
        id: The model's name at that server.
        base_url: Defaults to `OPENAI_BASE_URL`, and then to OpenAI if there is a key.
        api_key: Defaults to `OPENAI_API_KEY`, unless `base_url` is given.
        headers: Sent with every request, and kept as secret as the key.
        timeout: Seconds for which the server may send nothing.
        retries: Further attempts after a failure that may pass; by default 3. Giving it turns `outage_timeout` off.
        outage_timeout: Seconds that work waits for a server that has answered before, and now fails everyone.
        requests_per_minute: One budget for this server and model, shared by every worker in the namespace.
        tokens_per_minute: Likewise, counting what is read and what is written.
        max_concurrency: Requests in flight to this base URL, from all the models in a process.
        context_window: In tokens. Without it, history is compacted only once the server has refused a prompt.
        price: What its tokens cost. A hosted model's is known without it.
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
        retries: int | None = None,
        outage_timeout: float | None = 600,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        max_concurrency: int | None = None,
        context_window: int | None = None,
        price: Price | None = None,
        extra_body: Json | None = None,
        **params: Any,
    ) -> None:
        check_params(params)
        fields = check_json("model parameters", params) | check_json("extra_body", extra_body or {})
        pacing = Pacing(retries, outage_timeout, max_concurrency, requests_per_minute, tokens_per_minute)
        super().__init__(id, base_url, api_key, headers, timeout, pacing, context_window, price, fields)
        self._dialect = Dialect(id)
        if base_url is not None:
            self.check()

    def _endpoint(self) -> Endpoint:
        """The environment's key goes only to the environment's URL, or to OpenAI."""
        if self._base_url is not None:
            return endpoint_at("base_url", self._base_url, self._api_key, self._headers)
        key = os.environ.get("OPENAI_API_KEY", "").strip() if self._api_key is None else self._api_key
        if not (url := os.environ.get("OPENAI_BASE_URL") or (key and OPENAI_URL)):
            raise InvalidInput(
                "No model server is set. Set OPENAI_BASE_URL to your server (Ollama's is http://localhost:11434/v1) "
                "or OPENAI_API_KEY to use OpenAI, or pass OpenAIChat(id, base_url=..., api_key=...)."
            )
        return endpoint_at("OPENAI_BASE_URL", url, key, self._headers)

    def _hosted_tariff(self, endpoint: Endpoint) -> Tariff | None:
        return hosted_tariff(self.id, endpoint.shown)

    def _transport(self, endpoint: Endpoint) -> Transport:
        from teambus_worker.models.openai.connection import Connection

        return Connection(endpoint, self._dialect, self._timeout)
