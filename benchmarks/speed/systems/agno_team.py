"""The job in agno, in memory. It has no transfers, so triage is a team's leader and delegates."""

import uvloop
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.team import Team

from benchmarks.speed import job
from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_client import client


async def main() -> None:
    common = {"model": OpenAIChat(id=job.MODEL, async_client=client()), "telemetry": False}
    orders = Agent(name="orders", role=job.ORDERS_ROLE, instructions=job.ORDERS, tools=[job.order_status], **common)
    billing = Agent(name="billing", role=job.BILLING_ROLE, instructions=job.BILLING, **common)
    team = Team(name="triage", members=[orders, billing], instructions=job.TRIAGE, **common)

    async def ask(question: str, session: str) -> str:
        return (await team.arun(question, session_id=session)).content

    await drive(ask)


if __name__ == "__main__":
    uvloop.run(main())
