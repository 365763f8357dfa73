import json
from unittest.mock import Mock

import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from teambus_worker.models import asking
from teambus_worker.models.base import Note
from teambus_worker.models.compaction import NOTE, compacted
from teambus_worker.models.history import grouped
from teambus_worker.models.openai.dialect import Dialect
from teambus_worker.models.openai.model import OpenAIChat
from tests.support.model_server import Deltas, ModelServer, failure, faults, in_turn
from tests.worker.models.asking import TOOLS, ask, request

texts = st.text(max_size=5) | st.integers(0, 3000).map(lambda length: "x" * length)
ids = st.sampled_from("abcd")
calls = st.builds(ToolCall, ids, st.text(max_size=80), st.dictionaries(st.just("a"), texts), st.none() | texts)
messages = st.one_of(
    st.builds(UserMessage, texts),
    st.builds(AssistantMessage, texts, st.lists(calls, max_size=3, unique_by=lambda call: call.id).map(tuple)),
    st.builds(ToolMessage, ids, st.just("tool"), texts),
)


def step(result, id="a"):
    return AssistantMessage(calls=(ToolCall(id, "weather"),)), ToolMessage(id, "weather", result)


def long_history():
    exchanges = [(UserMessage(f"Question {n}"), *step("r" * 2000), AssistantMessage(f"Answer {n}")) for n in range(40)]
    return [*(message for exchange in exchanges for message in exchange), UserMessage("The last question")]


async def sent(*history, options=None, **fields):
    if any(isinstance(message, ToolMessage) for message in history):
        fields.setdefault("tools", TOOLS)
    with ModelServer(lambda _: "Fine") as server:
        await ask(OpenAIChat("m", base_url=server.url, **options or {}), *history, **fields)
    return server.requests[0]


@given(st.lists(messages, max_size=20), st.none() | st.integers(-100, 10_000))
def test_any_history_compacted_to_any_size_is_a_legal_prompt(history, room):
    groups = grouped(history)
    body = Dialect("m").body(
        request(system="Be brief.", tools=TOOLS), groups if room is None else compacted(groups, room), {}
    )
    chat = body["messages"]
    assert list(faults(body)) == []
    assert chat[0] == {"role": "system", "content": "Be brief."}
    current = next((message.content for message in reversed(history) if isinstance(message, UserMessage)), "")
    assert any(current.strip() in message["content"] for message in chat if message["role"] == "user")


async def test_neighbours_are_merged():
    call, result = step("Sunny")
    body = await sent(UserMessage("A"), UserMessage("B"), AssistantMessage("C"), replace(call, content="D"), result)
    assert [message["content"] for message in body["messages"]] == ["A\n\nB", "C\n\nD", "Sunny"]


async def test_a_history_that_ends_with_an_answer_gets_a_nudge():
    body = await sent(UserMessage("A"), AssistantMessage("B"))
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]


async def test_a_broken_call_to_an_illegal_name_is_replayed_legally():
    call = ToolCall("a", "look up!", malformed='{"q": ')
    body = await sent(UserMessage("A"), AssistantMessage(calls=(call,)), ToolMessage("a", call.name, "No such tool"))
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_lone_surrogates_in_a_prompt_are_replaced():
    assert (await sent(system="a\ud800"))["messages"][0]["content"] == "a\ufffd"


async def test_provider_fields_go_back_to_that_model_alone():
    signed = {"index": 0, "function": {"name": "get_time"}, "extra_content": {"google": {"thought_signature": "SIG"}}}
    first = Deltas([{"reasoning_content": "MY "}, {"reasoning_content": "PLAN", "tool_calls": [signed]}])
    with ModelServer(in_turn(first, "Noon")) as server:
        reply = (await ask(OpenAIChat("m", base_url=server.url), agent_name="a", tools=TOOLS)).message
        history = UserMessage("Time?"), reply, ToolMessage(reply.calls[0].id, "get_time", "12:00")
        for model in "m", "other":
            await ask(OpenAIChat(model, base_url=server.url), *history, tools=TOOLS)
    replayed = [("SIG" in text, "MY PLAN" in text) for text in map(json.dumps, server.requests[1:])]
    assert replayed == [(True, True), (False, False)]


async def test_a_tasks_parameters_override_the_models():
    options = {"temperature": 1, "seed": 3, "tool_choice": "auto", "extra_body": {"top_a": 1, "stream": False}}
    body = await sent(options=options, params={"temperature": 0})
    del body["messages"]
    assert body == {"model": "m", "stream": False, "temperature": 0, "seed": 3, "top_a": 1}


@pytest.mark.parametrize(("closing", "strict"), [({"additionalProperties": False}, True), ({}, False)])
async def test_a_schema_is_strict_only_if_openai_would_take_it(closing, strict):
    schema = {"type": "object", "properties": {"a": {"type": "string", "enum": ["x"]}}, "required": ["a"], **closing}
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}
    assert (await sent(schema=schema))["response_format"] == wanted


@pytest.mark.parametrize("unenforced", [{"default": ""}, {"format": "uri"}, {"minLength": 1}])
async def test_a_schema_with_what_strict_mode_refuses_is_not_sent_as_strict(unenforced):
    properties = {"a": {"type": "string", **unenforced}}
    schema = {"type": "object", "properties": properties, "required": ["a"], "additionalProperties": False}
    assert (await sent(schema=schema))["response_format"]["json_schema"]["strict"] is False


async def test_tools_are_never_sent_with_a_response_format():
    body = await sent(options={"extra_body": {"response_format": {"type": "json_object"}}}, tools=TOOLS)
    assert "response_format" not in body


async def test_a_known_window_keeps_the_newest_whole_exchanges():
    body = await sent(*long_history(), options={"context_window": 2000}, system="Be brief.", tools=TOOLS)
    contents = [message["content"] for message in body["messages"]]
    assert len(json.dumps(body)) < 2000 * 3.5
    assert contents[1].startswith(f"{NOTE.content}\n\nQuestion 3")
    assert (contents[0], *contents[-2:]) == ("Be brief.", "Answer 39", "The last question")


async def test_a_huge_result_of_this_task_is_shortened_not_dropped():
    body = await sent(UserMessage("Read it"), *step("r" * 32_000), options={"context_window": 2000})
    assert 2000 < len(body["messages"][-1]["content"]) < 6000
    assert "Cut:" in body["messages"][-1]["content"]


OVERFLOWS = [
    failure(400, "This model's maximum context length is 2000 tokens.", code="context_length_exceeded"),
    failure(400, "the request is too large", type="exceed_context_size_error", n_prompt_tokens=24000, n_ctx=2000),
    failure(400, "prompt is too long: 24000 tokens > 2000 maximum"),
    failure(500, "Context size has been exceeded."),
    failure(413, "Too large"),
]


@pytest.mark.parametrize("overflow", OVERFLOWS)
async def test_an_overflow_is_compacted_and_the_window_remembered(overflow):
    with ModelServer(lambda body: overflow if len(json.dumps(body)) > 8000 else "Fine") as server:
        model = OpenAIChat("m", base_url=server.url, retries=0)
        assert (await ask(model, *long_history(), tools=TOOLS)).message.content == "Fine"
        tries = len(server.requests)
        await ask(model, *long_history(), tools=TOOLS)
    assert len(server.requests) == tries + 1


async def test_a_request_that_cannot_fit_fails_and_harms_no_later_one():
    with ModelServer(lambda body: OVERFLOWS[-1] if len(json.dumps(body)) > 200_000 else "Fine") as server:
        model = OpenAIChat("m", base_url=server.url)
        with pytest.raises(ModelError, match="shorter message"):
            await ask(model, *long_history(), UserMessage("x" * 200_000), tools=TOOLS)
        await ask(model, *long_history(), tools=TOOLS)
    assert len(server.requests[-1]["messages"]) == len(long_history())


@pytest.mark.parametrize(("tokens", "warnings"), [(2048, 1), (20_000, 0)])
async def test_silent_truncation_is_warned_of_once(monkeypatch, tokens, warnings):
    logger = Mock()
    monkeypatch.setattr(asking, "log", lambda: logger)
    with ModelServer(lambda _: Deltas([{"content": "Fine"}], usage={"prompt_tokens": tokens})) as server:
        model = OpenAIChat("m", base_url=server.url)
        await ask(model, *long_history(), tools=TOOLS)
        await ask(model, *long_history(), tools=TOOLS)
    assert logger.warning.call_count == warnings


async def test_colleagues_findings_are_shortened_and_never_taken_for_the_request():
    body = await sent(UserMessage("Sum it up"), Note("r" * 32_000), options={"context_window": 2000})
    assert body["messages"][0]["content"].startswith("Sum it up\n\nrrr")
    assert len(json.dumps(body)) < 2000 * 3.5
