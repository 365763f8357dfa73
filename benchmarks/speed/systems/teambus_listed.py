"""The teams whose tasks are listed: one that answers at once, and one with the few tasks that filters must find."""

import asyncio

from benchmarks.speed import job
from teambus import Agent, Completion, FunctionAgent, Model, ModelError, SwarmTeam, tool

PARAGRAPH = "## Refunds\n\nMoney is paid back **within 14 days**.\n\n- Keep the box.\n- Quote `1042`.\n\n"


async def acknowledge(message: str) -> str:
    return f"Noted: {message}"


@tool(approval=True)
async def refund() -> str:
    """Pay the customer back."""
    return "Refunded."


class Cashier(Model):
    """It does as the message's first word says."""

    async def complete(self, request, text):
        word = request.messages[-1].content.split()[0]
        if word == "fail":
            raise ModelError("It was told to.")
        if word in ("Refund", "slip"):
            return Completion(calls=[(word.lower(), {})])
        answer = PARAGRAPH * (20 if word == "stream" else 1)
        for piece in answer.split(" ") if word == "stream" else ():
            text.write(f"{piece} ")
            await asyncio.sleep(0.01)
        return Completion(answer)


answering = SwarmTeam([FunctionAgent("clerk", acknowledge)], name=job.TEAM)
waiting = SwarmTeam([Agent("cashier", model=Cashier(), tools=[refund])], name="refunds")
