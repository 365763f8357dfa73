"""A real model drives a real team, each agent in its own process."""

import pytest

from teambus import Agent, Limits, SwarmCenterTeam

pytestmark = [pytest.mark.llm, pytest.mark.timeout(1800)]


def order_status(order_id: int) -> str:
    """Look up where an order is."""
    return f"Order {order_id} is in Rotterdam."


async def test_the_model_transfers_and_the_workers_tool_gives_the_answer(llm):
    triage = Agent(name="triage", instructions="Call the tool that transfers to the right colleague.", model=llm)
    orders = Agent(
        name="orders",
        role="Tracks orders",
        instructions="Call order_status to find the order, then tell the user where it is.",
        tools=[order_status],
        model=llm,
    )
    recipes = Agent(name="recipes", role="Gives cooking advice", model=llm)
    async with SwarmCenterTeam(triage, [recipes, orders], after_worker="stay", limits=Limits(model_calls=4)) as team:
        try:
            result = await team.run("Where is order 1042?", session_id="llm")
        finally:
            print(*await team.session("llm").history(), sep="\n")
    assert (result.transfers[0].from_agent, result.transfers[0].to_agent) == ("triage", "orders")
    assert "Rotterdam" in result.content
