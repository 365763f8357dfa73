"""The teams whose tasks are listed: one that answers at once, and one whose tasks wait for approval."""

from benchmarks.speed import job
from teambus import Agent, FunctionAgent, SwarmTeam, tool
from teambus.testing import ScriptedModel, call


async def acknowledge(message: str) -> str:
    return f"Noted: {message}"


@tool(approval=True)
async def refund() -> str:
    """Pay the customer back."""
    return "Refunded."


answering = SwarmTeam([FunctionAgent("clerk", acknowledge)], name=job.TEAM)
waiting = SwarmTeam([Agent("cashier", model=ScriptedModel([call("refund")]), tools=[refund])], name="refunds")
