"""The OpenAI Agents SDK under load."""

import uvloop
from agents import Runner

from benchmarks.speed.driver import drive
from benchmarks.speed.systems.openai_agents_team import triage_agent
from benchmarks.speed.systems.openai_client import client


async def main() -> None:
    triage = triage_agent(client())

    async def ask(question: str, _session: str) -> str:
        return (await Runner.run(triage, question)).final_output

    await drive(ask)


if __name__ == "__main__":
    uvloop.run(main())
