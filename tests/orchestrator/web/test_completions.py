import base64
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import openai
import pytest

from teambus import Client
from teambus.web.chat_request import SYSTEM_PREFACE, Sampling
from teambus_worker.models.params import check_params
from tests.support.files import picture

TEAMS = ("echo", "guarded")
OPTIONS = ("--grace", "0.2")
PATH = "/v1/chat/completions"


@pytest.fixture
def client(site):
    with site.openai() as client:
        yield client


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def raw(client, *messages, model="echo", **options):
    return client.chat.completions.with_raw_response.create(model=model, messages=list(messages), **options)


def complete(client, *messages, **options):
    return raw(client, *messages, **options).parse()


def mirror(client, *earlier, **options):
    """What the model was sent."""
    return json.loads(complete(client, *earlier, user("mirror"), **options).choices[0].message.content)


def joined(chunks, field="content"):
    return "".join(getattr(choice.delta, field, None) or "" for chunk in chunks for choice in chunk.choices)


def notes_by(site, task_id):
    return (site.cli.folder / "notes").read_text().splitlines().count(task_id)


def test_teams_are_the_models(client):
    assert [model.id for model in client.models.list()] == ["echo", "guarded"]
    assert client.models.retrieve("echo").owned_by == "teambus"


def test_a_completion_is_a_task_that_its_headers_name(site, client):
    response = raw(client, user("héllo 👋"))
    completion, result = response.parse(), site.result(response.headers["X-Teambus-Task"])
    assert completion.choices[0].message.content == result["content"] == "You said: héllo 👋"
    assert (completion.model, completion.choices[0].finish_reason) == ("echo", "stop")
    read, written = result["usage"]["input_tokens"], result["usage"]["output_tokens"]
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (read, written)
    assert completion.usage.total_tokens == read + written > 0
    assert response.headers["X-Teambus-Session"] == result["session_id"]


@pytest.mark.parametrize("message", ["hello", "note this first", "long " * 30_000], ids=["plain", "tool", "long"])
def test_the_deltas_add_up_to_the_result(client, message):
    chunks = list(complete(client, user(message), stream=True, stream_options={"include_usage": True}))
    assert joined(chunks) == f"You said: {message}"
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens > 0) == ([], True)


def test_a_draft_streams_at_once_and_never_reaches_the_content(site, client):
    start, hold = site.hold("a-start"), site.hold("a")
    stream = complete(client, user("draft a"), stream=True)
    assert next(stream).choices[0].delta.role == "assistant"
    start.release()
    assert joined([next(stream)], "reasoning_content") == "A false start"
    hold.release()
    assert joined(stream) == "You said: draft a"


def test_a_stream_survives_a_worker_that_is_killed_in_mid_draft(site, client):
    hold = site.hold("c")
    stream = complete(client, user("draft c"), stream=True, extra_headers={"Idempotency-Key": "killed"})
    hold.wait()
    os.kill(site.pid_of("parrot"), signal.SIGKILL)
    hold.release()
    assert joined(stream) == "You said: draft c"
    assert "recovery" in [event["type"] for event in site.events("killed")]


def test_the_stream_helper_of_the_openai_package_assembles_the_answer(client):
    with client.chat.completions.stream(model="echo", messages=[user("note it")]) as stream:
        assert stream.get_final_completion().choices[0].message.content == "You said: note it"


def test_a_waiting_stream_is_kept_alive_and_ends_with_done(site):
    hold = site.hold("b-start")
    with site.open(PATH, {"model": "echo", "messages": [user("draft b")], "stream": True}) as connection:
        response = connection.getresponse()
        assert any(line.startswith(b":") for line in response)
        hold.release()
        assert response.read().endswith(b"data: [DONE]\n\n")


def test_earlier_messages_become_the_history(client):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    call = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    earlier = [
        {"role": "system", "content": "Be brief."},
        assistant("Welcome."),
        user(parts),
        assistant(None, tool_calls=[call]),
        {"role": "tool", "tool_call_id": "call_1", "content": "3"},
        assistant("three"),
    ]
    assert mirror(client, *earlier)["said"] == [
        ["user", f"{SYSTEM_PREFACE}\n\nBe brief."],
        ["assistant", "Welcome."],
        ["user", "one\ntwo"],
        ["assistant", ""],
        ["tool", "3"],
        ["assistant", "three"],
        ["user", "mirror"],
    ]


@pytest.mark.parametrize(
    ("kind", "what"), [("image_url", "An image"), ("input_audio", "A recording"), ("file", "A file")]
)
def test_a_note_stands_in_for_an_earlier_attachment(client, kind, what):
    earlier = user([{"type": "text", "text": "Look"}, {"type": kind, kind: {}}]), assistant("I cannot.")
    assert mirror(client, *earlier)["said"][0] == [
        "user",
        f"Look\n[{what} was attached here. This team cannot open it.]",
    ]


def test_a_long_history_is_cut_to_the_limit_and_keeps_the_system_message(client):
    turns = [message for number in range(300) for message in (user(f"q{number}"), assistant("a"))]
    said = mirror(client, {"role": "developer", "content": "Be brief."}, *turns)["said"]
    assert (len(said), said[0][1].endswith("Be brief."), said[1]) == (402, True, ["user", "q100"])


def test_a_header_names_a_stored_session_whose_history_wins(client):
    headers = {"X-Teambus-Session": quote("Zoë's chat/1")}
    first = raw(client, user("seed"), assistant("seeded"), user("first"), extra_headers=headers)
    said = mirror(client, user("ignored"), assistant("ignored"), extra_headers=headers)["said"]
    assert [content for _, content in said] == ["seed", "seeded", "first", "You said: first", "mirror"]
    assert first.headers["X-Teambus-Session"] == "Zo%C3%AB's%20chat/1"


def test_sampling_parameters_reach_the_model_and_other_fields_do_not(client):
    options = {"temperature": 0, "stop": ["x"], "seed": None, "user": "u", "extra_body": {"top_k": 3, "chat_id": 1}}
    assert mirror(client, **options)["params"] == {"temperature": 0, "stop": ["x"], "top_k": 3}
    check_params(dict.fromkeys(Sampling.__struct_fields__))


def test_requests_with_one_idempotency_key_are_one_task(site, client):
    def ask(_=None, earlier="hi", message="note once"):
        messages = user(earlier), assistant("hello"), user(message)
        return complete(client, *messages, extra_headers={"Idempotency-Key": "once"}).choices[0].message.content

    with ThreadPoolExecutor(4) as pool:
        assert {*pool.map(ask, range(4)), ask()} == {"You said: note once"}
    assert notes_by(site, "once") == 1
    for different in ({"message": "note twice"}, {"earlier": "ho"}):
        with pytest.raises(openai.ConflictError, match="in use for a different"):
            ask(**different)


def test_a_failed_task_is_an_error_that_the_client_does_not_repeat(site, client):
    with pytest.raises(openai.BadRequestError, match="out of credit") as caught:
        complete(client, user("note and fail"))
    assert (caught.value.status_code, caught.value.code) == (400, "model")
    rows = site.ask("/api/tasks", q="note and fail").json["rows"]
    assert caught.value.response.headers["X-Teambus-Task"] == rows[0]["task_id"]
    assert caught.value.request.headers["x-stainless-retry-count"] == "0"
    assert caught.value.response.headers["X-Should-Retry"] == "false"


def test_a_failure_ends_a_stream_with_an_error(client):
    with pytest.raises(openai.APIError, match="out of credit"):
        list(complete(client, user("note and fail"), stream=True))


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_leaves_cancels_the_task(site, stream):
    name = f"leaving-{stream}"
    hold = site.hold(name)
    with site.open(PATH, {"model": "echo", "messages": [user(f"draft {name}")], "stream": stream}):
        hold.wait()
    (row,) = site.ask("/api/tasks", q=name).json["rows"]
    assert site.result(row["task_id"])["status"] == "cancelled"


def test_a_caller_with_a_key_may_leave_and_come_back(site, client):
    hold, headers = site.hold("back"), {"Idempotency-Key": "back"}
    with site.open(PATH, {"model": "echo", "messages": [user("draft back")]}, headers=headers):
        hold.wait()
    stream = complete(client, user("draft back"), stream=True, extra_headers=headers)
    hold.release()
    assert joined(stream) == "You said: draft back"


def test_a_task_cancelled_elsewhere_is_an_error_that_no_client_repeats(site, client):
    hold = site.hold("stopped")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(complete, client, user("draft stopped"), extra_headers={"Idempotency-Key": "stopped"})
        hold.wait()
        site.ask("/api/cancel", {"task_id": "stopped"})
        assert (asking.exception().status_code, asking.exception().code) == (400, "cancelled")


@pytest.mark.parametrize("message", ["forbidden", "note a secret"])
def test_a_policy_refusal_is_filtered_content(client, message):
    choice = complete(client, user(message), model="guarded").choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Not here.", "content_filter")
    chunks = list(complete(client, user(message), model="guarded", stream=True))
    assert (joined(chunks), joined(chunks, "reasoning_content")) == ("Not here.", "")


def test_a_refused_message_does_not_come_back_as_history(client):
    earlier = user("hi"), assistant("hello"), user("forbidden"), assistant("Not here.")
    assert [content for _, content in mirror(client, *earlier, model="guarded")["said"]] == ["hi", "hello", "mirror"]


def test_an_unknown_model_is_not_found_and_the_teams_are_named(client):
    with pytest.raises(openai.NotFoundError, match="echo, guarded") as caught:
        complete(client, user("hi"), model="gpt")
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"messages": []}, "user message"),
        ({"messages": [user("hi"), assistant("and")]}, "user message"),
        ({"messages": [user(" ")]}, "user message"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, "image_url"),
        ({"messages": [{"role": "robot", "content": "hi"}]}, "$.messages[0].role"),
        ({"messages": [user("\ud800")]}, "not the JSON"),
        ({"temperature": "hot"}, "$.temperature"),
        ({"n": 2}, "one result"),
        ({"tool_choice": "required"}, "its own tools"),
        ({"response_format": {"type": "json_object"}}, "output_type"),
    ],
)
def test_a_request_that_cannot_be_honoured_says_why(site, change, said):
    answer = site.ask(PATH, {"model": "echo", "messages": [user("hi")]} | change)
    assert (answer.status, answer.json["error"]["type"]) == (400, "invalid_request_error")
    assert said in answer.json["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"{", b'{"model": "\xff"}', b'{"x":' + b"[" * 100_000], ids=range(4))
def test_a_body_that_is_not_json_is_refused(site, body):
    assert site.ask(PATH, body).json["error"]["code"] == "invalid_body"


@pytest.mark.parametrize("value", ["", "x" * 257, "\xff"], ids=["empty", "long", "not-utf8"])
@pytest.mark.parametrize("header", ["X-Teambus-Session", "Idempotency-Key"])
def test_a_header_that_is_no_id_is_refused(site, header, value):
    answer = site.ask(PATH, {"model": "echo", "messages": [user("hi")]}, headers={header: value})
    assert (answer.status, header in answer.text) == (400, True)


async def test_images_and_files_become_attachments(site, monkeypatch):
    def url(kind, data):
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    earlier, large, text = picture(1), picture(2, side=2400), b"a,b"
    image = {"type": "image_url", "image_url": {"url": url("image/png", earlier)}}
    parts = [
        {"type": "image_url", "image_url": {"url": url("image/jpeg", large)}},
        {"type": "file", "file": {"filename": "t.csv", "file_data": url("text/csv", text)}},
    ]
    answer = site.ask(PATH, {"model": "echo", "messages": [user([image]), assistant("I see."), user(parts)]})
    monkeypatch.setenv("TEAMBUS_NAMESPACE", site.env["TEAMBUS_NAMESPACE"])
    async with Client(site.env["NATS_URL"]) as bus:
        history = await bus.session("echo", answer.headers["X-Teambus-Session"]).history()
    found = [(file.data, file.media_type, file.name) for message in history for file in message.attachments]
    assert found == [(earlier, "image/png", None), (large, "image/png", None), (text, "text/csv", "t.csv")]
    for bad, cause in ("http://127.0.0.1:9/a.png", "must hold its file"), ("data:image/png;base64,@", "not base64"):
        refused = site.ask(PATH, {"model": "echo", "messages": [user([{"type": "image_url", "image_url": bad}])]})
        assert refused.status == 400 and cause in refused.json["error"]["message"]
