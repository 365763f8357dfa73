import asyncio
import itertools
import socket
import threading
import time
from contextlib import suppress
from email.utils import formatdate

import pytest

from teambus_protocol.schema.errors import ModelError
from teambus_worker.models import sender
from teambus_worker.models.failures import refusal
from teambus_worker.models.fallback import Fallback
from teambus_worker.models.limiter import RequestLimiter
from teambus_worker.models.openai.model import OpenAIChat
from tests.support.model_server import Deltas, ModelServer, Raw, Slow, chunk, failure, in_turn
from tests.worker.models.asking import Sink, answered, ask

HALF = chunk({"content": "Half an"})


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(
    "fault",
    [
        failure(429),
        failure(503),
        Raw("<html><h1>Bad Gateway</h1></html>", 502),
        Deltas([{"content": "Half an"}], finish=None),
        Deltas([{"content": "Half an"}], finish="error"),
        Raw([HALF], drop=True),
        Raw([HALF, 'data: {"error": {"message": "Overloaded"}}\n\n', "data: [DONE]\n\n"]),
        Raw([HALF, 'error: {"code": 500, "message": "Oops"}\n\n', "data: [DONE]\n\n"]),
        Raw([HALF, 'data: {"choices": [{"del\n\n', "data: [DONE]\n\n"]),
        Raw([HALF, 'event: error\ndata: {"object": "error", "message": "Oops"}\n\n', "data: [DONE]\n\n"]),
        Raw('{"error": "Loading"}'),
        Raw('{"choices": [{"mess'),
        Raw(""),
    ],
)
async def test_a_passing_fault_is_retried_and_its_text_retracted(fault):
    assert (await answered(fault, "Whole")).message.content == "Whole"


async def test_a_reply_that_was_whole_survives_a_dropped_connection():
    assert (await answered(Raw([chunk({"content": "Whole"}, "stop")], drop=True), "Again")).message.content == "Whole"


async def test_a_kept_connection_that_was_hung_up_costs_no_retry():
    async def answer_once(reader, writer):
        await reader.readuntil(b"Hello")
        body = chunk({"content": "Hi"}, "stop").encode()
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        with suppress(asyncio.IncompleteReadError):
            await reader.readuntil(b"POST")
        writer.close()

    async with await asyncio.start_server(answer_once, "127.0.0.1") as server:
        model = OpenAIChat("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", retries=0)
        await model.open()
        answers = [(await ask(model)).message.content for _ in range(3)]
        await model.close()
    assert answers == ["Hi"] * 3


async def test_retries_end_with_the_servers_words():
    sink = Sink()
    fault = Raw([HALF, 'data: {"error": {"message": "Overloaded"}}\n\n'])
    with ModelServer(lambda _: fault) as server, pytest.raises(ModelError, match="Overloaded"):
        await ask(OpenAIChat("m", base_url=server.url, retries=2), sink=sink)
    assert (len(server.requests), sink.text) == (3, "")


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (failure(401), "Check the key"),
        (failure(404), "Check the model's id"),
        (failure(400), "parameters"),
        (failure(429, code="insufficient_quota"), "quota"),
        (failure(429, headers={"Retry-After": "3600"}), "fallback"),
        (Raw("<!doctype html>"), "/v1"),
        (Raw('{"status": "ok"}'), "/v1"),
    ],
)
async def test_a_lasting_fault_fails_at_once_naming_the_url_and_model(fault, remedy):
    with ModelServer(lambda _: fault) as server, pytest.raises(ModelError, match=remedy) as caught:
        await ask(OpenAIChat("my-model", base_url=server.url))
    assert f"'my-model' at {server.url} " in str(caught.value)
    assert len(server.requests) == 1


def test_retry_after_is_read_as_seconds_or_a_date():
    headers = "7", formatdate(time.time() + 3000, usegmt=True), formatdate(0, usegmt=True), "soon", "-1"
    waits = [refusal(429, b"", {"Retry-After": header}).wait for header in headers]
    assert waits == [7, pytest.approx(3000, abs=200), 0, 0, 0]


async def test_retry_after_is_waited_for():
    started = time.monotonic()
    await answered(failure(429, headers={"Retry-After": "0.3"}), "Fine")
    assert time.monotonic() - started >= 0.3


async def test_a_stalled_stream_is_given_up():
    with ModelServer(lambda _: Slow(["a", "b"], 600)) as server, pytest.raises(ModelError, match="raise its timeout"):
        await ask(OpenAIChat("m", base_url=server.url, timeout=0.3, retries=0))


async def test_a_server_that_refuses_stream_options_is_asked_without_them():
    with ModelServer(
        lambda body: failure(422, "stream_options: extra") if "stream_options" in body else "Hi"
    ) as server:
        model = OpenAIChat("m", base_url=server.url)
        await ask(model)
        await ask(model)
    assert len(server.requests) == 3


async def test_a_port_that_never_answered_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(sender, "_FIRST_PAUSE", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = OpenAIChat("m", base_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1", retries=1000)
        with pytest.raises(ModelError, match=r"connection refused.*server is running"):
            await ask(model)


async def test_an_unknown_host_is_named(monkeypatch):
    def unknown(*_args, **_options):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    monkeypatch.setenv("no_proxy", "*")
    with pytest.raises(ModelError, match=r"models\.invalid is unknown"):
        await ask(OpenAIChat("m", base_url="http://models.invalid/v1"))


async def test_https_to_a_plain_server_is_explained():
    with ModelServer(lambda _: "Hi") as server, pytest.raises(ModelError, match="http:// against https://"):
        await ask(OpenAIChat("m", base_url=server.url.replace("http:", "https:")))


async def test_text_flows_before_the_end_and_cancelling_closes_the_stream():
    sink = Sink()
    with ModelServer(lambda _: Slow(itertools.repeat("more "), 0.01)) as server:
        call = asyncio.create_task(ask(OpenAIChat("m", base_url=server.url), sink=sink))
        await until(lambda: sink.text)
        call.cancel()
        await until(lambda: server.disconnects)
    assert call.cancelled()


async def test_there_is_no_hidden_cap_on_connections():
    everyone = threading.Barrier(150)
    with ModelServer(lambda _: str(everyone.wait(60))) as server:
        model = OpenAIChat("m", base_url=server.url)
        completions = await asyncio.gather(*(ask(model) for _ in range(150)))
    assert len({completion.message.content for completion in completions}) == 150


async def test_models_and_event_loops_share_an_endpoints_limit():
    inside, counts = [], []

    async def reply(_):
        inside.append(None)
        counts.append(len(inside))
        await until(lambda: max(counts) >= 3)
        await asyncio.sleep(0.01)
        inside.pop()
        return "Fine"

    async def many(id):
        model = OpenAIChat(id, base_url=server.url, max_concurrency=3)
        await asyncio.gather(*(ask(model) for _ in range(10)))

    with ModelServer(reply) as server:
        await asyncio.gather(many("a"), asyncio.to_thread(asyncio.run, many("b")))
    assert (max(counts), len(counts)) == (3, 20)


@pytest.mark.parametrize("admitted", [False, True])
async def test_a_cancelled_waiter_keeps_no_slot(admitted):
    limiter = RequestLimiter()
    limiter.add_limit(1)
    async with limiter:
        waiter = asyncio.create_task(limiter.__aenter__())
        await asyncio.sleep(0)
        if not admitted:
            waiter.cancel()
            await asyncio.wait([waiter])
    waiter.cancel()
    async with asyncio.timeout(30), limiter:
        assert waiter.cancelled()


async def test_the_fallback_answers_in_place_of_a_model_that_failed():
    with ModelServer(in_turn(Raw([HALF]), "Whole")) as server:
        model = Fallback([OpenAIChat(id, base_url=server.url, retries=0) for id in "ab"])
        await model.open()
        message = (await ask(model)).message
        await model.close()
    assert (message.content, message.model) == ("Whole", "b")


async def test_when_every_model_fails_each_is_named():
    with ModelServer(lambda _: failure(404)) as server, pytest.raises(ModelError, match=r"(?s)'a' at.*'b' at"):
        await ask(Fallback([OpenAIChat(id, base_url=server.url) for id in "ab"]))
