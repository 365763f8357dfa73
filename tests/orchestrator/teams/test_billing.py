"""A task's cost is what was billed, and an error in unknown words leaves a session usable."""

import json

import genai_prices
import pytest
from pydantic_ai.messages import ModelResponse, TextPart

from teambus import Agent, Limits, OpenAIChat, Price, ProviderModel, SwarmTeam, TaskFailed, Usage
from teambus_protocol.schema.messages import AssistantMessage, UserMessage
from teambus_worker.models.provider.messages import kept_of, to_provider
from tests.support.chat_providers import JSON
from tests.support.model_server import Calls, Deltas, Raw, chunk, event_of, failure, in_turn
from tests.support.native_providers import Anthropic, Bedrock, Responses
from tests.worker.models.asking import ask

pytestmark = [pytest.mark.usefixtures("bus"), pytest.mark.filterwarnings("ignore::UserWarning:pydantic_ai")]
PRICE = Price(0, 100)
BILLED = {"prompt_tokens": 10, "completion_tokens": 9000}
ONLY_THINKS = Deltas([{"content": ""}], "length", BILLED)
BREAKS_OFF = Deltas([{"content": "Hel"}], "error", BILLED)
ANSWER = Deltas([{"content": "ok"}], usage={"prompt_tokens": 10, "completion_tokens": 1000})


def alone(model, **options):
    return SwarmTeam([Agent("a", model=model, tools=options.pop("tools", ()))], processes=False, **options)


def model_at(server, id="m", **options):
    return OpenAIChat(id, base_url=server.url, **options)


async def test_a_failed_call_is_in_the_failed_tasks_usage(serve):
    async with alone(model_at(serve(lambda _: ONLY_THINKS), price=PRICE)) as team:
        with pytest.raises(TaskFailed) as failed:
            await team.run("Go")
    assert failed.value.result.usage == Usage(10, 9000, cost=0.9)


async def test_attempts_and_fallbacks_that_were_not_used_are_counted_at_their_own_prices(serve):
    first, second = serve(lambda _: ONLY_THINKS), serve(in_turn(BREAKS_OFF, failure(500), ANSWER))
    async with alone([model_at(first, price=PRICE), model_at(second, price=Price(0, 10))]) as team:
        assert (await team.run("Go")).usage == Usage(30, 19_000, cost=1.0)


async def test_no_attempt_begins_once_failed_ones_have_spent_the_limit(serve):
    server = serve(lambda _: BREAKS_OFF)
    async with alone(model_at(server, price=PRICE, retries=9), limits=Limits(cost=1)) as team:
        with pytest.raises(TaskFailed) as failed:
            await team.run("Go")
    result = failed.value.result
    assert (result.error.code, result.usage.cost, len(server.requests)) == ("limit", 1.8, 2)


@pytest.mark.parametrize(
    ("stated", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost_in_usd_ticks": 10**9}, 0.1),
        ({"cost": "free"}, None),
    ],
)
async def test_a_cost_that_the_server_states_is_used(serve, stated, cost):
    completion = await ask(model_at(serve(lambda _: Deltas([{"content": "ok"}], usage=BILLED | stated))))
    assert completion.usage.cost == (cost and pytest.approx(cost))


@pytest.mark.parametrize(("asked", "used"), [("priority", None), ("auto", "priority"), ("priority", "default")])
async def test_the_tier_that_served_a_call_prices_it(serve, asked, used):
    reply = Raw(chunk({"content": "ok"}, "stop") + event_of([], usage=BILLED, service_tier=used))
    completion = await ask(model_at(serve(lambda _: reply), "gpt-5", service_tier=asked))
    standard = genai_prices.calc_price(genai_prices.Usage(input_tokens=10, output_tokens=9000), "gpt-5").total_price
    assert completion.usage.cost == pytest.approx(float(standard) * (1 if used == "default" else 2))


async def test_tokens_written_to_a_cache_cost_more_through_chat_completions_too(serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cache_write_tokens": 1000}}
    completion = await ask(model_at(serve(lambda _: Deltas([{"content": "ok"}], usage=usage)), "claude-sonnet-4-5"))
    assert completion.usage.cost == pytest.approx(0.003 * 1.25)


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize(("provider", "sign"), [(Anthropic, "cache_control"), (Bedrock, "cachePoint")])
async def test_claude_is_asked_to_cache_by_default(provider, sign, cache):
    with provider(lambda _: "Hi") as server:
        options = {} if cache else {"cache": False}
        await ask(ProviderModel(server.id, base_url=server.url, api_key="a-key", **options), system="Be brief.")
    assert (sign in json.dumps(server.requests[0])) == cache


async def test_openai_is_asked_not_to_store_a_response():
    with Responses(lambda _: "Hi") as server:
        await ask(ProviderModel(server.id, base_url=server.url, api_key="a-key"))
    assert server.requests[0]["store"] is False


async def test_a_spend_limit_fails_at_once():
    error = {"type": "rate_limit_error", "message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}
    with Anthropic(in_turn("Hi", Raw(json.dumps({"type": "error", "error": error}), 429, JSON))) as server:
        async with alone(ProviderModel(server.id, base_url=server.url, api_key="a-key")) as team:
            await team.run("Go")
            with pytest.raises(TaskFailed, match="balance and its limits"):
                await team.run("Go")
    assert len(server.requests) == 2


async def test_a_stream_error_of_bedrock_is_retried():
    headers = JSON | {"x-amzn-errortype": "ModelStreamErrorException"}
    with Bedrock(in_turn(Raw(json.dumps({"message": "It broke."}), 424, headers), "Hi")) as server:
        assert (await ask(ProviderModel(server.id, base_url=server.url, api_key="a-key"))).message.content == "Hi"


@pytest.mark.parametrize("words", ["input length and `max_tokens` exceed context limit", "Zu lang."])
async def test_an_overflow_in_any_words_leaves_out_earlier_tasks_and_repeats_no_call(serve, words):
    paid = []

    def pay() -> str:
        paid.append(1)
        return "Paid."

    def reply(body):
        if len(str(body["messages"])) > 4000:
            return failure(400, words)
        return "ok" if body["messages"][-1]["role"] == "tool" else Calls(("pay", {}))

    async with alone(model_at(serve(reply)), tools=[pay]) as team:
        results = [await team.run("word " * 250, session_id="s") for _ in range(5)]
    assert [result.content for result in results] == ["ok"] * 5 and len(paid) == 5
    assert not results[0].warnings and [warning.code for warning in results[-1].warnings] == ["history_dropped"]


@pytest.mark.parametrize(
    "cached", [{"prompt_tokens_details": {"cached_tokens": 2208}}, {"cache_read_input_tokens": 2208}]
)
async def test_running_totals_in_every_chunk_count_once_and_cached_tokens_cost_less(serve, cached):
    totals = [{"prompt_tokens": 2746, "completion_tokens": written} | cached for written in (1, 100, 197)]
    chunks = [event_of([{"index": 0, "delta": {"content": "a"}}], usage=usage) for usage in totals]
    completion = await ask(model_at(serve(lambda _: Raw([*chunks, "data: [DONE]\n\n"])), "gpt-5-mini"))
    assert completion.usage == Usage(2746, 197, 2208, pytest.approx((538 * 0.25 + 2208 * 0.025 + 197 * 2) / 1e6))


async def test_a_long_prompt_is_priced_at_its_own_tier(serve):
    usage = {"prompt_tokens": 300_000, "completion_tokens": 0}
    completion = await ask(model_at(serve(lambda _: Deltas([{"content": "ok"}], usage=usage)), "claude-sonnet-4-5"))
    assert completion.usage.cost == pytest.approx(0.3 * 6)


async def test_what_claude_says_of_dropped_thinking_is_kept_for_later_requests():
    dropped = [{"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"}]
    response = ModelResponse([TextPart("Hi")], provider_details={"input_transformations": dropped})
    reply = AssistantMessage("Hi", model="m", extra=kept_of(response))
    [_, sent_back, _] = to_provider("", [UserMessage("Go"), reply, UserMessage("On")], "m")
    assert sent_back.provider_details == response.provider_details
