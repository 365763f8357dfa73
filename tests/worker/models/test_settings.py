import pickle
import subprocess
import sys
import traceback

import pytest

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_worker.models.choice import resolve_model
from teambus_worker.models.openai.model import OpenAIChat
from teambus_worker.models.params import check_params
from tests.support.model_server import ModelServer, Raw, failure, in_turn
from tests.worker.models.asking import ask

SECRET = "sk-very-secret"
URL = "http://127.0.0.1:9/v1"  # Never contacted.


async def test_the_environment_is_read_where_the_model_is_opened(monkeypatch):
    sent = pickle.dumps(OpenAIChat("m"))
    with ModelServer(lambda _: "Hi") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/")
        monkeypatch.setenv("OPENAI_API_KEY", SECRET + "\n")
        model = pickle.loads(sent)
        await model.open()
        await ask(model)
        assert SECRET.encode() not in pickle.dumps(model)
        await model.close()
    assert server.headers[0]["Authorization"] == f"Bearer {SECRET}"


async def test_an_explicit_url_is_never_sent_the_environments_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    with ModelServer(lambda _: "Hi") as server:
        await ask(OpenAIChat("m", base_url=server.url))
    assert "Authorization" not in server.headers[0]


async def test_with_no_url_and_no_key_nothing_is_called():
    with pytest.raises(InvalidInput, match="OPENAI_BASE_URL"):
        await OpenAIChat("m").open()


def test_a_key_alone_means_openai():
    assert OpenAIChat("m", api_key=SECRET)._endpoint().shown == "https://api.openai.com/v1"


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions"])
async def test_the_path_goes_before_the_query(suffix):
    with ModelServer(lambda _: "Hi") as server:
        await ask(OpenAIChat("m", base_url=f"{server.url}{suffix}?v=1"))
    assert server.paths == ["/v1/chat/completions?v=1"]


@pytest.mark.parametrize(
    "options",
    [
        lambda url: {"base_url": url, "api_key": SECRET},
        lambda url: {"base_url": url, "headers": {"api-key": SECRET}},
        lambda url: {"base_url": url.replace("//", f"//me:{SECRET}@")},
        lambda url: {"base_url": f"{url}?key={SECRET}"},
    ],
    ids=["key", "header", "userinfo", "query"],
)
async def test_a_secret_is_never_shown_even_if_the_server_echoes_it(options, capsys):
    with ModelServer(in_turn(failure(500, f"Bad {SECRET}"), failure(401, f"Bad {SECRET}"))) as server:
        model = OpenAIChat("m", **options(server.url))
        with pytest.raises(ModelError, match=r"Bad \*\*\*") as caught:
            await ask(model)
    assert SECRET not in "".join([repr(model), *traceback.format_exception(caught.value), capsys.readouterr().err])


async def test_a_redirect_is_not_followed():
    with ModelServer(lambda _: "Hi") as elsewhere:
        moved = Raw("", 307, {"Location": f"{elsewhere.url}/chat/completions"})
        with ModelServer(lambda _: moved) as server, pytest.raises(ModelError, match=f"redirect to {elsewhere.url}"):
            await ask(OpenAIChat("m", base_url=server.url, api_key=SECRET))
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    "url",
    ["", "localhost:8080", "ftp://h", "http://", "http://h:x", "http://[", "http://a b", f"http://u:{SECRET}/x@h"],
)
def test_a_malformed_url_is_refused_at_once(url):
    with pytest.raises(InvalidInput, match="not an HTTP URL") as caught:
        OpenAIChat("m", base_url=url)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": 0},
        {"retries": -1},
        {"max_concurrency": 0},
        {"context_window": "8k"},
        {"temperature": float("nan")},
        {"extra_body": {"a": object()}},
        {"headers": {"a": 1}},
        {"api_key": f"{SECRET}\nx"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InvalidInput) as caught:
        OpenAIChat("m", base_url=URL, **options)
    assert SECRET not in str(caught.value)


def test_an_unknown_parameter_gets_a_suggestion():
    check_params({"temperature": 0, "stop": ["."]})
    with pytest.raises(TypeError, match="Did you mean 'temperature'"):
        OpenAIChat("m", temprature=0)


def test_the_variable_lists_a_model_and_its_fallbacks(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    monkeypatch.setenv("TEAMBUS_MODEL", "big, small,")
    assert [model.id for model in resolve_model(None).models] == ["big", "small"]
    assert repr(resolve_model(["own"])) == "OpenAIChat('own')"


@pytest.mark.parametrize(
    ("model", "remedy"), [(None, "export TEAMBUS_MODEL="), ("m", "OPENAI_BASE_URL"), ([], "a list"), (3, "a list")]
)
def test_no_usable_model_shows_how_to_set_one(model, remedy):
    with pytest.raises(InvalidInput, match=remedy):
        resolve_model(model)


def test_choosing_a_model_imports_nothing_heavy():
    code = (
        "import sys, teambus_worker.models.choice, teambus_worker.models.semantic;"
        "print({'aiohttp', 'numpy', 'pydantic_ai', 'boto3', 'json_repair', 'structlog'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
