import asyncio
import pickle
import socket
import sys
import threading
import traceback

import pytest

from teambus import InvalidInput, MissingExtra, ModelError, OpenAIChat, ProviderModel
from teambus_protocol.schema.messages import AssistantMessage, UserMessage
from teambus_worker.models.choice import resolve_model
from teambus_worker.models.provider.catalogue import PROVIDERS
from tests.support.model_server import Calls, ModelServer, Raw, in_turn
from tests.support.native_providers import NATIVE_PROVIDERS, Anthropic, Bedrock, Responses
from tests.worker.models.asking import TOOLS, Sink, ask

SECRET = "sk-very-secret"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydantic_ai")
every_provider = pytest.mark.parametrize("provider", NATIVE_PROVIDERS)


def model_at(server, **options):
    return ProviderModel(server.id, base_url=server.url, api_key=SECRET, **options)


def settings_of(provider):
    return PROVIDERS[provider.id.partition(":")[0]]


@every_provider
async def test_a_plain_id_takes_its_url_and_key_from_the_environment_and_streams(provider, monkeypatch):
    sink = Sink()
    with provider(lambda _: "Hello there") as server:
        monkeypatch.setenv(settings_of(provider).key_variables[0], SECRET)
        model = pickle.loads(pickle.dumps(resolve_model(provider.id)))
        monkeypatch.setenv(settings_of(provider).url_variable, server.url)
        completion = await ask(model, sink=sink)
    assert sink.writes == ["Hello", " there"]
    assert completion.reasoning == ("" if provider is Responses else "Let me look.")
    assert server.headers[0][provider.key_header].removeprefix("Bearer ") == SECRET


def test_a_prefix_means_a_provider_only_while_no_server_is_set(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    assert isinstance(resolve_model("mistral:7b"), OpenAIChat)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    assert isinstance(resolve_model("google:gemma"), OpenAIChat)


@every_provider
def test_a_missing_key_says_what_to_set(provider):
    with pytest.raises(InvalidInput, match=settings_of(provider).key_variables[0]):
        resolve_model(provider.id)


@every_provider
def test_the_environments_key_is_not_sent_to_an_explicit_url(provider, monkeypatch):
    monkeypatch.setenv(settings_of(provider).key_variables[0], SECRET)
    with pytest.raises(InvalidInput, match="api_key="):
        resolve_model(ProviderModel(provider.id, base_url="http://127.0.0.1:9"))


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    with pytest.raises(MissingExtra, match=r"teambus\[providers\]"):
        resolve_model(Anthropic.id)


async def test_bedrock_signs_with_aws_credentials_and_needs_a_region(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDTEST")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with Bedrock(lambda _: "Hi") as server:
        await ask(ProviderModel(Bedrock.id, base_url=server.url))
    assert server.headers[0]["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDTEST")
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(InvalidInput, match="AWS_REGION"):
        resolve_model(Bedrock.id)


async def test_a_wrong_id_or_parameter_is_refused_before_any_call():
    with pytest.raises(InvalidInput, match="names no provider"):
        ProviderModel("claude-sonnet-5-5")
    with pytest.raises(InvalidInput, match="headers="):
        resolve_model(ProviderModel(Anthropic.id, api_key=SECRET, base_url="http://127.0.0.1:9/?key=k"))
    with pytest.raises(TypeError, match="Did you mean 'temperature'"):
        ProviderModel(Anthropic.id, temprature=0)
    with pytest.raises(InvalidInput, match="anthropic_thinkin'"):
        await ProviderModel(Anthropic.id, api_key=SECRET, anthropic_thinkin=True).open()


async def test_parameters_arrive_under_the_providers_names():
    with Anthropic(lambda _: "Hi") as server:
        model = model_at(server, max_completion_tokens=77, anthropic_metadata={"user_id": "u"}, headers={"X-Mine": "1"})
        await ask(model, params={"stop": "END", "min_p": 0.1})
    [body] = server.requests
    assert (body["max_tokens"], body["stop_sequences"], body["metadata"]) == (77, ["END"], {"user_id": "u"})
    assert server.headers[0]["X-Mine"] == "1"


@every_provider
async def test_a_forced_call_is_asked_for_only_at_first(provider):
    with provider(lambda _: Calls(("get_time", {}))) as server:
        server.id = server.id.replace("claude-sonnet-5-5", "claude-haiku-4-5")  # Sonnet cannot be forced.
        for first in True, False:
            await ask(model_at(server, tool_choice="required", thinking=False), tools=TOOLS, first=first)
    assert server.requests[0] != server.requests[1]


@every_provider
async def test_only_our_retries_are_made(provider):
    slow_down = provider(None).refusal("Slow down", 429)
    with provider(lambda _: slow_down) as server, pytest.raises(ModelError, match="HTTP 429: Slow down"):
        await ask(model_at(server, retries=2))
    assert len(server.requests) == 3


@every_provider
async def test_a_wrong_key_fails_at_once_and_is_not_shown(provider):
    with provider(lambda _: provider(None).refusal(f"Bad key {SECRET}", 401)) as server:
        model = model_at(server)
        with pytest.raises(ModelError, match=r"Bad key \*\*\*\. Check the key") as caught:
            await ask(model)
    assert len(server.requests) == 1
    assert SECRET not in "".join([repr(model), *traceback.format_exception(caught.value)])


@every_provider
@pytest.mark.parametrize("drop", [False, True])
async def test_a_stream_that_stops_early_is_retracted_and_asked_again(provider, drop):
    whole = provider(None).dressed("Half an answer")
    last = max(at for at, piece in enumerate(whole.body) if "Half an" in str(piece) and "answer" not in str(piece))
    with provider(in_turn(Raw(whole.body[: last + 1], headers=whole.headers, drop=drop), "Whole")) as server:
        assert (await ask(model_at(server))).message.content == "Whole"


@every_provider
async def test_a_prompt_that_is_too_long_is_compacted(provider):
    too_long = provider(None).refusal("prompt is too long: 9000 tokens > 2000 maximum")
    with provider(lambda body: too_long if len(str(body)) > 8000 else "Fine") as server:
        await ask(model_at(server), UserMessage("Talk"), AssistantMessage("word " * 9000), UserMessage("Again"))
    assert len(server.requests) == 2


@every_provider
async def test_a_redirect_is_not_followed(provider):
    with ModelServer(lambda _: "Hi") as elsewhere:
        moved = Raw("{}", 307, {"Location": f"{elsewhere.url}/chat/completions"})
        with provider(lambda _: moved) as server, pytest.raises(ModelError, match="redirect"):
            await ask(model_at(server))
    assert elsewhere.requests == []


@every_provider
async def test_a_server_that_is_not_there_is_named(provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = ProviderModel(provider.id, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", api_key=SECRET)
        with pytest.raises(ModelError, match="no connection could be made"):
            await ask(model)


@every_provider
async def test_a_silent_server_is_given_up(provider):
    async def never(_):
        await asyncio.Event().wait()

    with provider(never) as server, pytest.raises(ModelError, match="raise its timeout"):
        await ask(model_at(server, timeout=1, retries=0))


@every_provider
async def test_there_is_no_hidden_cap_on_connections(provider):
    everyone = threading.Barrier(110)
    with provider(lambda _: f"Number {everyone.wait(60)}") as server:
        model = model_at(server)
        completions = await asyncio.gather(*(ask(model) for _ in range(110)))
    assert len({completion.message.content for completion in completions}) == 110
