"""What servers refuse, and where they put their facts, beyond what whole tasks in tests/orchestrator/teams show."""

import json

import pytest

from teambus import ModelError, OpenAIChat, Usage
from teambus_protocol.schema.messages import AssistantMessage, ToolMessage, UserMessage
from teambus_worker.models.failures import Overflow, refusal
from teambus_worker.models.repair.completion import CUT_OFF
from tests.support.chat_providers import DONE, JSON, Gemini, Mistral, OpenAI, OpenRouter
from tests.support.model_server import Calls, Deltas, ModelServer, Raw, chunk, event_of, failure, in_turn
from tests.worker.models.asking import TOOLS, answered, ask, calls_of


def error(body, status=400, headers=()):
    return Raw(json.dumps(body), status, JSON | dict(headers))


@pytest.mark.parametrize(
    ("provider", "given", "sent"),
    [
        (OpenAI, {"max_tokens": 50, "temperature": 0.2}, {"max_completion_tokens": 50}),
        (Mistral, {"max_completion_tokens": 50, "seed": 1, "user": "u"}, {"max_tokens": 50, "random_seed": 1}),
        (Gemini, {"frequency_penalty": 1, "seed": 1, "top_p": 0.5}, {"random_seed": 1, "top_p": 0.5}),
    ],
)
async def test_a_refused_parameter_is_sent_as_the_server_wants_it_and_that_is_remembered(provider, given, sent):
    with provider(lambda _: "Hi") as server:
        model = OpenAIChat("m", base_url=server.url, retries=0)
        await ask(model, params=given)
        tries = len(server.requests)
        await ask(model, params=given)
    assert len(server.requests) == tries + 1
    assert {
        k: v for k, v in server.requests[-1].items() if k not in ("model", "messages", "stream", "stream_options")
    } == sent


async def test_one_refused_value_does_not_cost_the_others():
    with OpenAI(lambda _: "Hi") as server:
        model = OpenAIChat("m", base_url=server.url)
        for temperature in 0, 1:
            await ask(model, params={"temperature": temperature})
    assert server.requests[-1]["temperature"] == 1


@pytest.mark.parametrize(
    "words",
    [
        "Invalid 'temperature': decimal below minimum value.",
        "Unsupported parameter: 'max_tokens', and 'max_completion_tokens' too.",
        "This model does not support 'tools'.",
    ],
)
async def test_a_wrong_value_a_limit_and_the_tools_are_never_dropped(words):
    with ModelServer(lambda _: failure(400, words)) as server, pytest.raises(ModelError, match=words[:20]):
        await ask(OpenAIChat("m", base_url=server.url, temperature=-1, max_tokens=5), tools=TOOLS)
    for body in server.requests:
        assert (body["temperature"], body.get("max_tokens", body.get("max_completion_tokens")), len(body["tools"])) == (
            -1,
            5,
            2,
        )


async def test_a_model_with_no_system_role_gets_its_instructions_from_the_user():
    refused = failure(400, "Unsupported value: 'messages[0].role' does not support 'system' with this model.")
    with ModelServer(lambda body: refused if body["messages"][0]["role"] == "system" else "Hi") as server:
        await ask(OpenAIChat("m", base_url=server.url), system="Be brief.")
    assert server.requests[-1]["messages"] == [{"role": "user", "content": "Be brief.\n\nHello"}]


async def test_tools_with_reasoning_lead_to_the_responses_api():
    words = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. Use /v1/responses."
    with ModelServer(lambda _: failure(400, words)) as server, pytest.raises(ModelError, match="openai-responses:"):
        await ask(OpenAIChat("m", base_url=server.url, reasoning_effort="high"), tools=TOOLS)
    assert len(server.requests) == 1


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_a_field_that_the_server_sends_and_refuses_is_not_replayed(field):
    refused = failure(400, f"'messages.1' : property '{field}' is unsupported")
    with ModelServer(lambda body: refused if field in body["messages"][1] else "Hi") as server:
        earlier = AssistantMessage("Hm", model="m", extra={field: "secret", "channel": "analysis"})
        await ask(OpenAIChat("m", base_url=server.url), UserMessage("A"), earlier, UserMessage("B"))
    assert server.requests[-1]["messages"][1] == {"role": "assistant", "content": "Hm"}


async def test_streamed_reasoning_is_joined_part_by_part():
    pieces = [
        {"type": "reasoning.summary", "index": 0, "summary": "First "},
        {"type": "reasoning.summary", "index": 0, "summary": "this."},
        {"type": "reasoning.encrypted", "index": 0, "data": "AAA"},
        {"type": "reasoning.encrypted", "index": 0, "data": "BBB"},
        {"type": "reasoning.text", "index": 1, "text": "Then ", "signature": ""},
        {"type": "reasoning.text", "index": 1, "text": "that.", "signature": None},
        {"type": "reasoning.text", "index": 1, "text": "", "signature": "SIG"},
        {"type": "reasoning.text", "index": 2, "text": "Last."},
    ]
    completion = await answered(Deltas([*({"reasoning_details": [piece]} for piece in pieces), {"content": "Hi"}]))
    assert completion.message.extra["reasoning_details"] == [
        {"type": "reasoning.summary", "index": 0, "summary": "First this."},
        *pieces[2:4],
        {"type": "reasoning.text", "index": 1, "text": "Then that.", "signature": "SIG"},
        pieces[-1],
    ]


SLIP = {"message": "Failed to call a function.", "type": "invalid_request_error", "code": "tool_use_failed"}


@pytest.mark.parametrize(
    "slip",
    [
        error({"error": SLIP}),
        Raw(
            [chunk({"content": "Let"}), f"event: error\ndata: {json.dumps({'error': SLIP | {'status_code': 400}})}\n\n"]
        ),
        error({"error": SLIP | {"code": "json_validate_failed"}}),
        error({"error": SLIP | {"code": "output_parse_failed", "failed_generation": "maximum context length"}}),
        Deltas([{"content": ""}], "function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_a_models_slip_is_asked_again(slip):
    with ModelServer(in_turn(slip, Calls(("get_time", {})))) as server:
        assert calls_of(await ask(OpenAIChat("m", base_url=server.url, retries=0), tools=TOOLS)) == [("get_time", {})]


@pytest.mark.parametrize(
    "ending",
    [
        event_of([], x_groq={"usage": {"prompt_tokens": 3, "completion_tokens": 4}}),
        event_of([{"delta": {}, "usage": {"prompt_tokens": 3, "completion_tokens": 4}}]),
        event_of([], usage={"input_tokens": 3, "output_tokens": 4}),
        event_of([], usage={"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 7}),
    ],
    ids=["groq", "kimi", "other-names", "gemini-thinking"],
)
async def test_usage_is_found_wherever_it_is(ending):
    assert (await answered(Raw(chunk({"content": "Hi"}, "stop") + ending + DONE))).usage == Usage(3, 4)


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "23s"}


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        ({}, {"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({}, {"x-ms-retry-after-ms": "250"}, 0.25),
        ([{"error": {"details": [RETRY_INFO]}}], {}, 23),
        ({"error": {"message": "Please try again in 1m2.5s. Need more?"}}, {}, 62.5),
        ({"error": {"message": "Please try again in 340ms."}}, {}, 0.34),
        ({"error": {"message": "Please retry after 6 seconds."}}, {}, 6),
        (
            {},
            {
                "x-ratelimit-remaining-tokens": "0",
                "x-ratelimit-reset-tokens": "7.5s",
                "x-ratelimit-reset-requests": "2h",
            },
            7.5,
        ),
    ],
)
def test_the_time_to_wait_is_found_wherever_it_is(body, headers, seconds):
    assert refusal(429, json.dumps(body).encode(), headers).wait == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (OpenRouter(None).refusal("No such tool"), "Provider returned error: No such tool"),
        (Gemini(None).refusal("Please pass a valid API key"), "valid API key. Check the key"),
        (error({"detail": [{"loc": ["body", "top_p"], "msg": "Too large"}]}, 422), "body.top_p: Too large"),
        (error({"error": "Bad Request", "message": "No such adapter"}), "Bad Request: No such adapter"),
        (
            Raw(event_of([{"delta": {}, "error": {"code": 402, "message": "No credit"}}])),
            "No credit. Check the account",
        ),
        (Raw(event_of([], x_groq={"error": "over capacity"})), "over capacity"),
        (failure(400, "The prompt was filtered", code="content_filter"), "filtered. Reword"),
    ],
)
async def test_the_real_cause_is_found_wherever_it_is(reply, said):
    with pytest.raises(ModelError, match=said):
        await answered(reply)


@pytest.mark.parametrize(
    "words",
    [
        "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length",
        "The input token count (40000) exceeds the maximum number of tokens allowed (32768).",
        "This endpoint's maximum context length is 32768 tokens. However, you requested about 40000 tokens",
    ],
)
def test_each_providers_overflow_gives_its_window(words):
    found = refusal(400, json.dumps({"message": words}).encode(), {})
    assert (type(found), found.window) == (Overflow, 32768)


async def test_mistrals_word_for_a_cut_off_answer():
    assert (await answered(Deltas([{"content": "It"}], "model_length"))).message.content == "It" + CUT_OFF


async def test_an_empty_result_is_never_sent():
    with ModelServer(in_turn(Calls(("get_time", {})), "Fine")) as server:
        model = OpenAIChat("m", base_url=server.url)
        reply = (await ask(model, tools=TOOLS)).message
        await ask(model, UserMessage("A"), reply, ToolMessage(reply.calls[0].id, "get_time", ""), tools=TOOLS)
    assert server.requests[-1]["messages"][-1]["content"]
