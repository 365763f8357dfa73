"""Teams to which things happen that the page must tell truly. `teams.py` serves them."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from teambus import Agent, Limits, OpenAIChat, Policy, Price, Quota, Schedule, SwarmTeam, Team, Workflow, tool
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.messages import current_request

LONG_ANSWER = "**First** of all, " + "one more word, " * 20 + "and *the end*."


async def held(name):
    """Waits for as long as the file `name.hold` exists, and says so with `name.reached`."""
    while Path(f"{name}.hold").exists():
        Path(f"{name}.reached").touch()
        await anyio.sleep(0.01)


@tool(approval=True, approval_timeout=25)
def hurry() -> str:
    """Do what cannot wait long."""
    return "Done in time."


@tool(approval=True)
def refund(amount: int) -> str:
    """Pay money back."""
    return f"Refunded {amount}."


async def ship(name: str) -> str:
    """Send a parcel."""
    await held(name)
    return "Shipped."


def clerk_reply(request):
    word, _, rest = current_request(request.messages).partition(" ")
    if (last := request.messages[-1]).role == "tool":
        return LONG_ANSWER if word == "refund" else last.content
    if word == "fail":
        raise ModelError("It is out of credit.")
    calls = {"hurry": call("hurry"), "refund": call("refund", amount=30), "ship": call("ship", name=rest)}
    calls["ask"] = ["1. The **kettle**\n2. The toaster", call("ask_user", question="1 or 2?")]
    return calls.get(word, rest)


class InPieces(ScriptedModel):
    """Streams its long answer, and holds in the middle of it."""

    async def complete(self, request, text):
        if request.messages[-1].content.startswith("Refunded"):
            text.write(LONG_ANSWER[:40])
            await anyio.sleep(0.15)
            await held("middle")
            text.reset()
        return await super().complete(request, text)


shop = SwarmTeam(
    [Agent("clerk", model=InPieces(clerk_reply, price=Price(100, 100)), tools=[hurry, refund, ship], ask_user=True)],
    name="shop",
    policy=Policy(lambda text: "forbidden" not in text),
    limits=Limits(per_user=Quota(cost=5)),
    triggers=[Schedule("greeting", cron="0 3 1 1 *", message="say Happy new year")],
)


@dataclass
class Gateway:
    key: str = field(default="s3cret")


async def book(flight: str, seats: int, gateway: Gateway) -> str:
    await held(flight)
    if flight == "full":
        raise ValueError("No seats are left.")
    return "Booked."


async def _trip(message, ctx):
    await ctx.step("book", book, message, 2, Gateway())
    await ctx.call("describe", "guide", "Describe it.")
    await ctx.ask("confirm", "Go ahead?")
    await ctx.sleep("cool off", 0.1)
    return f"Paid {await ctx.receive('paid')}."


trip = Workflow(_trip, [Agent("guide", model=ScriptedModel(lambda _: "Sunny."))], name="trip")


def _served(name, **options):
    return OpenAIChat(name, base_url=os.environ.get("MODEL_URL"), **options)


def _delegate(request):
    if request.messages[-1].role == "user":
        return call("transfer_task_to_member", member_id="picky", task_description="Look.")
    return "I did without."


_picky = Agent("picky", model=_served("m", temperature=0.25, extra_body={"api_key": "s3cret"}), tools=[ship])
led = Team([_picky], name="led", model=ScriptedModel(_delegate))
spare = SwarmTeam([Agent("poet", model=[_served("dead"), _served("alive")])], name="spare")
