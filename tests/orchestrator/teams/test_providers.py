"""Whole tasks on each provider, against a server that refuses what that provider refuses."""

import dataclasses
import os
import re

import pytest

from teambus import Agent, Attachment, OpenAIChat, ProviderModel, SwarmCenterTeam, SwarmTeam, Team, Usage, tool
from tests.support.chat_providers import CHAT_PROVIDERS, DeepSeek, Gemini
from tests.support.files import picture, times_sent
from tests.support.model_server import Calls, ModelServer, failure, in_turn
from tests.support.native_providers import NATIVE_PROVIDERS, Native

pytestmark = [pytest.mark.usefixtures("bus"), pytest.mark.filterwarnings("ignore::UserWarning:pydantic_ai")]
every_provider = pytest.mark.parametrize("provider", [*CHAT_PROVIDERS, *NATIVE_PROVIDERS])


def model_at(server, **options):
    if isinstance(server, Native):
        return ProviderModel(server.id, base_url=server.url, api_key="the-key", **options)
    return OpenAIChat("m", base_url=server.url, **options)


def order_status(order_id: int) -> str:
    """Look up an order."""
    return f"Order {order_id} is in depot {order_id + 1}."


def help_desk(body):
    """Plays every agent, from what it is shown alone."""
    tools, shown = [offered["function"]["name"] for offered in body.get("tools", ())], str(body["messages"])
    order = re.findall(r"Where is (\d+)", shown)[-1]
    if found := re.search(rf"Order {order} is in depot (\d+)", shown):
        return f'{{"depot": {found[1]}}}' if "answer does not follow" in shown else found[0]
    if "order_status" in tools:
        return Calls(("order_status", {"order_id": int(order)}), ("order_status", {"order_id": 0}), content="Looking.")
    if not tools:
        return '{"member_id": "orders"}'
    if "in prose" in shown:
        return "I will pass that on."
    arguments = {"member_id": "orders", "task_description": f"Where is {order}?"}
    return Calls((tools[0], {} if tools[0] == "transfer_to_orders" else arguments))


def desks(model):
    return [Agent("orders", model=model, tools=[order_status]), Agent("billing", model=model)]


TEAMS = {
    "hub": lambda model: SwarmCenterTeam(Agent("triage", model=model), desks(model), processes=False),
    "relay": lambda model: SwarmCenterTeam(
        Agent("triage", model=model), desks(model), after_worker="relay", processes=False
    ),
    "strict": lambda model: SwarmCenterTeam(
        Agent("triage", "Talk in prose.", model=model), desks(model), strict_routing=True, processes=False
    ),
    "coordinate": lambda model: Team(desks(model), model=model, processes=False),
}


@every_provider
@pytest.mark.parametrize("kind", TEAMS)
async def test_a_conversation_of_two_tasks_finishes(provider, kind):
    with provider(help_desk) as server:
        async with TEAMS[kind](model_at(server, max_tokens=5000, temperature=0.5, seed=1)) as team:
            first = await team.run("Where is 7?", session_id="s")
            events = [event async for event in team.stream("Where is 20?", session_id="s")]
    assert (first.content, events[-1].result.content) == ("Order 7 is in depot 8", "Order 20 is in depot 21")
    assert "".join(event.text for event in events if event.final).endswith("Order 20 is in depot 21")
    usage = [event.usage for event in events if event.type == "model_call"][-1]
    assert usage == Usage(11, 7, 0, usage.cost) and bool(usage.cost) == isinstance(server, Native)


@every_provider
async def test_nothing_is_refused_but_parameters(provider):
    with provider(help_desk) as server:
        async with TEAMS["hub"](model_at(server, extra_body={"stream_options": None})) as team:
            for order in 7, 20:
                await team.run(f"Where is {order}?", session_id="s")
    assert server.rejections == []


@dataclasses.dataclass
class Whereabouts:
    depot: int


@every_provider
async def test_a_typed_answer(provider):
    with provider(help_desk) as server:
        agent = Agent("orders", model=model_at(server), tools=[order_status], output_type=Whereabouts)
        async with SwarmTeam([agent], processes=False) as team:
            assert (await team.run("Where is 7?")).output == Whereabouts(8)
    last = server.requests[-1]
    assert "depot" in str(server.as_chat(last)["schema"]) if provider in NATIVE_PROVIDERS else last["response_format"]


@every_provider
async def test_a_fallback_takes_over_in_mid_turn_without_repeating_a_call(provider):
    first_reply = Calls(("order_status", {"order_id": 7}))
    with ModelServer(in_turn(first_reply, failure(404))) as first, provider(help_desk) as second:
        agent = Agent("orders", model=[OpenAIChat("first", base_url=first.url), model_at(second)], tools=[order_status])
        async with SwarmTeam([agent], processes=False) as team:
            events = [event async for event in team.stream("Where is 7?")]
    assert events[-1].result.content == "Order 7 is in depot 8"
    assert [event.type for event in events].count("tool_call") == 1


@pytest.mark.parametrize("provider", [Gemini, DeepSeek, *NATIVE_PROVIDERS])
@pytest.mark.system
async def test_signed_thinking_survives_a_crash_in_mid_turn(provider, tmp_path):
    @tool(idempotent=True)
    def order_status(order_id: int) -> str:
        if order_id and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return f"Order {order_id} is in depot 8."

    with provider(help_desk) as server:
        async with SwarmTeam([Agent("orders", model=model_at(server), tools=[order_status])]) as team:
            assert (await team.run("Where is 7?")).content == "Order 7 is in depot 8"
    assert (tmp_path / "crashed").exists()
    assert (len(server.requests), server.rejections) == (2, [])


@every_provider
async def test_a_tasks_files_and_a_tools_reach_the_provider(provider):
    photo, scan = picture(1), picture(2, format="JPEG")
    bill = picture(3, format="PDF")

    def camera() -> Attachment:
        return Attachment(scan, "image/jpeg")

    with provider(in_turn(Calls(("camera", {})), "Seen.")) as server:
        model = model_at(server, extra_body={"stream_options": None})
        async with SwarmTeam([Agent("a", model=model, tools=[camera])], processes=False) as team:
            files = [Attachment(photo, "image/png"), Attachment(bill, "application/pdf", "bill.pdf")]
            assert (await team.run("Look", attachments=files)).content == "Seen."
    assert server.rejections == [] and [times_sent(data, server.requests[1]) for data in (photo, bill, scan)] == [1] * 3
