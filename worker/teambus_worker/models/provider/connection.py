"""One attempt at a call to a provider's own API, as a direct request of pydantic-ai's."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

import httpx2
from pydantic_ai import exceptions, messages, models
from pydantic_ai.direct import model_request_stream
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.messages import Json, Message
from teambus_protocol.schema.results import Usage
from teambus_worker.models import failures
from teambus_worker.models.base import Completion, ModelRequest, TextSink
from teambus_worker.models.endpoint import Endpoint
from teambus_worker.models.history import Group, alternating
from teambus_worker.models.params import PARAMS
from teambus_worker.models.prices import Bill
from teambus_worker.models.provider.messages import calls_of, kept_of, text_of, to_provider
from teambus_worker.models.repair.completion import usable
from teambus_worker.models.repair.live import LiveText


class Connection:
    def __init__(self, id: str, endpoint: Endpoint, params: Json, timeout: float) -> None:
        self._id, self._endpoint, self._timeout = id, endpoint, timeout
        self._http = httpx2.AsyncClient(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            timeout=httpx2.Timeout(timeout, connect=failures.CONNECT_SECONDS),
            verify=ssl.create_default_context(),
            proxy=endpoint.proxy if endpoint.proxy_is_valid else None,
            trust_env=False,
            event_hooks={"response": [_refuse_redirect]},
        )
        self._model, settings = self._provider_model()
        self._known = {*settings.__annotations__}
        if unknown := sorted(params.keys() - PARAMS - self._known):
            raise InvalidInput(
                f"The model {id!r} has no parameter {unknown[0]!r}. See {settings.__name__} in pydantic-ai."
            )

    def _provider_model(self) -> tuple[models.Model, type]:
        """The model, and the type of its settings. Only its own provider's SDK is imported."""
        prefix, _, name = self._id.partition(":")
        common: Json = {"api_key": self._endpoint.key, "base_url": self._endpoint.shown, "http_client": self._http}
        if prefix == "anthropic":
            from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings
            from pydantic_ai.providers.anthropic import AnthropicProvider

            return AnthropicModel(name, provider=AnthropicProvider(**common)), AnthropicModelSettings
        if prefix == "google":
            from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
            from pydantic_ai.providers.google import GoogleProvider

            return GoogleModel(name, provider=GoogleProvider(**common)), GoogleModelSettings
        if prefix == "bedrock":
            from pydantic_ai.models.bedrock import BedrockConverseModel, BedrockModelSettings
            from pydantic_ai.providers.bedrock import BedrockProvider

            from teambus_worker.models.provider.bedrock import client_for

            provider = BedrockProvider(bedrock_client=client_for(self._endpoint, self._timeout))
            return BedrockConverseModel(name, provider=provider), BedrockModelSettings
        from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIResponsesModel(name, provider=OpenAIProvider(**common)), OpenAIResponsesModelSettings

    async def close(self) -> None:
        await self._http.aclose()

    async def send(self, request: ModelRequest, history: list[Group], text: TextSink) -> Completion:
        live = LiveText(text, may_call=bool(request.tools))
        conversation = await with_attachments(alternating(history), request.read)
        bill = Bill()
        try:
            async with self._stream(request, conversation) as stream:
                try:
                    await _show(stream, live)
                finally:
                    bill = _bill_of(response := stream.get(), request.params)
            if response.finish_reason in (None, "error"):
                why = (response.provider_details or {}).get("finish_reason")
                raise failures.Transient(f"its reply ended with {why!r}" if why else failures.STOPPED_EARLY)
            calls = tuple(calls_of(response, request.tools))
            known = {"usage": bill.usage, "reasoning": response.thinking or "", "extra": kept_of(response)}
            completion = usable(request, self._id, text_of(response), calls, response.finish_reason or "", **known)
        except Exception as error:  # The SDKs let some errors of their own through.
            live.settle("")
            failure = self._explained(error)
            failure.bill = bill
            raise failure from None
        live.settle(completion.message.content)
        completion._billed_as = bill
        return completion

    def _stream(
        self, request: ModelRequest, conversation: Sequence[Message]
    ) -> AbstractAsyncContextManager[models.StreamedResponse]:
        tools = [
            ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
            for tool in request.tools
        ]
        parameters = models.ModelRequestParameters(function_tools=tools)
        # The system message has the schema too, which is all that a model without structured output gets.
        if request.schema is not None and self._model.profile.get("supports_json_schema_output"):
            output = OutputObjectDefinition(request.schema, name="reply")
            parameters = models.ModelRequestParameters(output_mode="native", output_object=output)
        return model_request_stream(
            self._model,
            to_provider(request.system, conversation, self._id),
            model_settings=self._settings(request.params),
            model_request_parameters=parameters,
            instrument=False,
        )

    def _settings(self, params: Json) -> ModelSettings:
        """A task's parameters reach every agent, so those that this provider lacks are left out."""
        settings: Json = {"max_retries": 0} if self._model.system != "bedrock" else {}
        settings |= {"extra_headers": self._endpoint.headers} if self._endpoint.headers else {}
        settings |= (_translated(name, value) for name, value in params.items() if value is not None)
        return cast(ModelSettings, {name: value for name, value in settings.items() if name in self._known})

    def _explained(self, error: Exception) -> failures.Failed:
        causes = list(_chain(error))
        match error:
            case _ if ours := next((cause for cause in causes if isinstance(cause, failures.Failed)), None):
                return ours
            case exceptions.ModelHTTPError():
                return _of_its_kind(error, failures.classified(error.status_code, error.body, error.headers or {}))
            case exceptions.ContentFilterError():
                return failures.Failed("its content filter stopped the reply", failures.REWORD)
            case _ if tls := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
                return failures.Failed(f"TLS failed ({tls})", failures.CHECK_TLS)
            case _ if any(isinstance(cause, _NO_CONNECTION) for cause in causes):
                remedy = failures.CHECK_PROXY if self._endpoint.proxy else "Check the network, and any base_url."
                return failures.Unreachable(f"no connection could be made ({causes[-1]})", remedy)
            case exceptions.ModelTimeoutError() | httpx2.TimeoutException():
                return failures.silence(self._timeout)
            case exceptions.ModelRequestRejectedError() | exceptions.UserError():
                return _of_its_kind(error, failures.classified(400, str(error), {}, "it refused the request"))
        return _of_its_kind(error, failures.Transient(f"{type(error).__name__}: {error}"))


def _of_its_kind(error: Exception, by_words: failures.Failed) -> failures.Failed:
    """pydantic-ai's class for an error counts before what its status and its words suggest, unless those say more."""
    cause, wait = by_words.cause, getattr(error, "retry_after", None) or getattr(by_words, "wait", 0)
    match error:
        case _ if isinstance(by_words, failures.Slip | failures.CannotSee | failures.Overflow):
            return by_words
        case exceptions.ModelQuotaExceededError():
            return failures.spent(cause)
        case exceptions.ModelContextWindowExceededError():
            return failures.overflow(cause, str(error))
        case exceptions.ModelUnavailableError():
            return failures.Busy(cause, wait=wait)
        case exceptions.ModelRateLimitError() if isinstance(by_words, failures.Transient):
            return failures.Busy(cause, by_words.remedy, wait)
        case exceptions.ModelServerError() | exceptions.ModelConnectionError():
            return failures.Transient(cause, wait=wait)
    return by_words


_NO_CONNECTION = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.ProxyError,
    ConnectionRefusedError,
    socket.gaierror,
)


async def _show(stream: models.StreamedResponse, live: LiveText) -> None:
    async for event in stream:
        match event:
            case messages.PartStartEvent(part=messages.TextPart(content=piece)):
                live.add(piece)
            case messages.PartDeltaEvent(delta=messages.TextPartDelta(content_delta=piece)):
                live.add(piece)


def _bill_of(response: messages.ModelResponse, params: Json) -> Bill:
    """The tier that the provider says it used counts before the one that was asked for."""
    counts, details = response.usage, response.provider_details or {}
    asked = next((value for name, value in params.items() if name.endswith("service_tier")), None)
    tier = details.get("service_tier") or (asked if isinstance(asked, str) else None)
    usage = Usage(counts.input_tokens, counts.output_tokens, counts.cache_read_tokens)
    return Bill(usage, counts.cache_write_tokens, counts.cache_write_1h_tokens, tier, details.get("speed"))


async def _refuse_redirect(response: httpx2.Response) -> None:
    if response.is_redirect:
        raise failures.classified(response.status_code, "", response.headers)


def _translated(name: str, value: Any) -> tuple[str, Any]:
    """A parameter of chat completions under pydantic-ai's name for it."""
    match name, value:
        case "max_completion_tokens", _:
            return "max_tokens", value
        case "stop", _:
            return "stop_sequences", [value] if isinstance(value, str) else value
        case "reasoning_effort", _:
            return "thinking", value != "none" and value
        case "tool_choice", {"function": {"name": tool}}:
            return name, [tool]
        case "verbosity", _:
            return "openai_text_verbosity", value
        case "user", _:
            return "openai_user", value
    return name, value


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
