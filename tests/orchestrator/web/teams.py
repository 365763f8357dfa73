"""The teams that the web tests serve. A test holds their work back with files in the folder that they run in."""

import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from teambus import (
    Agent,
    Attachment,
    OpenAIChat,
    Policy,
    Price,
    SwarmCenterTeam,
    SwarmTeam,
    Team,
    ToolContext,
    Workflow,
    tool,
)
from teambus.testing import ScriptedModel, call
from teambus_protocol.schema.errors import ModelError
from teambus_protocol.schema.messages import current_request
from tests.orchestrator.web.troubled_teams import held, led, shop, spare, trip  # noqa: F401  They are served from here.
from tests.support.asking import team as asking  # noqa: F401  It is served from here.
from tests.support.files import picture


@tool(idempotent=True)
async def order_status(order_id: int) -> str:
    """Look up where an order is."""
    await held(f"order-{order_id}")
    return f"Order {order_id} left the warehouse on Monday."


@tool(approval=True)
def refund(order_id: int, amount: float) -> str:
    """Pay money back."""
    return f"Refunded {amount:.2f} for order {order_id}."


def route(request):
    if request.messages[-1].role == "user":
        return call("transfer_to_refunds" if "refund" in request.messages[-1].content else "transfer_to_orders")
    return next(said.content for said in reversed(request.messages) if said.role == "assistant" and said.content)


def using(name, **arguments):
    def reply(request):
        if (last := request.messages[-1]).name == name:
            return last.content
        return call(name, order_id=int(re.search(r"\d+", current_request(request.messages))[0]), **arguments)

    return ScriptedModel(reply)


support = SwarmCenterTeam(
    name="support",
    triage=Agent("triage", model=ScriptedModel(route)),
    agents=[
        Agent("orders", role="Tracks orders", model=using("order_status"), tools=[order_status]),
        Agent("refunds", role="Pays money back", model=using("refund", amount=20), tools=[refund]),
    ],
)


def note(text: str, ctx: ToolContext) -> str:
    """Take a note."""
    with Path("notes").open("a") as file:
        print(ctx.task_id, file=file)
    return text


def echo_reply(request):
    message, last = current_request(request.messages), request.messages[-1]
    if message == "mirror":
        return json.dumps({"said": [[said.role, said.content] for said in request.messages], "params": request.params})
    if message.startswith("note") and last.role == "user":
        return ["Let me note that.", call("note", text=message)]
    if message == "remind me" and last.role == "user":
        return call("remind")
    if message == "note and fail":
        raise ModelError("It is out of credit.")
    return f"You said: {message}"


class Drafting(ScriptedModel):
    """For `draft NAME`, writes a start that it later retracts, and holds before and after the retraction."""

    async def complete(self, request, text):
        word, _, name = current_request(request.messages).partition(" ")
        if word == "draft":
            await held(f"{name}-start")
            text.write("A false start")
            await held(name)
            text.reset()
            text.write("A better start")
            await held(f"{name}-again")
            text.reset()
        return await super().complete(request, text)


async def remind(ctx: ToolContext) -> str:
    return await ctx.submit("Remind them.", start_at=time.time() + 86400)


echo = SwarmTeam([Agent("parrot", model=Drafting(echo_reply), tools=[note, remind])], name="echo")

guarded = SwarmTeam(
    [Agent("censor", model=ScriptedModel(echo_reply), tools=[note])],
    name="guarded",
    policy=Policy(lambda text: "forbidden" not in text, lambda text: "secret" not in text, ban_message="Not here."),
)


def leading(name, **arguments):
    return ScriptedModel(lambda request: call(name, **arguments) if request.messages[-1].role == "user" else "Written.")


research = Team(
    [Agent(name, model=ScriptedModel(lambda _: "Found it.")) for name in ("papers", "news")],
    name="research",
    mode="collaborate",
    model=leading("run_member_agents", task_description="Find sources."),
)
ODD_NAME = "<b>news/room</b> ?#&%2F .."
newsroom = Team(
    [research, Agent("<img src=x>", model=ScriptedModel(["Hello."]))],
    name=ODD_NAME,
    model=leading("transfer_task_to_member", member_id="research", task_description="Look into it."),
)


@tool(approval=True, approval_timeout=3600)
def pay(account: int, memo: str) -> str:
    """Send money."""
    return f"Paid {account}."


async def charge(name: str, ctx: ToolContext) -> str:
    """Charge a card."""
    ctx.progress("Calling the bank")
    await held(name)
    if name == "declined":
        raise ValueError("The card was declined.")
    return "Charged."


def receipt() -> Attachment:
    """Print a receipt."""
    return Attachment(picture(side=64), "image/png", "receipt.png")


def teller(request):
    """Does as the first word says."""
    word, _, rest = [each for each in request.messages if each.role == "user"][-1].content.partition(" ")
    paying = ["I will pay that now.", call("pay", account=1234567890123456789, memo=rest)]
    calls = {"pay": paying, "charge": call("charge", name=rest), "receipt": call("receipt")}
    calls["ask"] = call("ask_user", question="Which **account**?")
    if (last := request.messages[-1]).role == "tool":
        return paying if rest == "twice" and request.messages[-3].role == "user" else last.content
    return calls.get(word, rest or word)


_model = ScriptedModel(teller, price=Price(100, 100))
bank = SwarmTeam([Agent("teller", model=_model, tools=[pay, charge, receipt], ask_user=True)], name="bank")
streaming = SwarmTeam([Agent("poet", model=OpenAIChat("m", base_url=os.environ.get("MODEL_URL")))], name="streaming")


@dataclass
class Form:
    files: list[str]


def fill_in(request):
    return json.dumps({"files": [file.name for file in request.messages[-1].attachments]})


form = SwarmTeam([Agent("reader", model=ScriptedModel(fill_in))], name="form", output_type=Form)


def _desk(name):
    writer = Agent("writer", model=ScriptedModel(lambda _: f"From {name}."))
    return Team(
        [writer], name=name, model=leading("transfer_task_to_member", member_id="writer", task_description="Go")
    )


async def _edition(message, ctx):
    drafts = [(await ctx.call(name, name, message)).content for name in ("sport", "arts")]
    await ctx.sleep("embargo", 0.2)
    return await ctx.step("join", " ".join, drafts)


paper = Workflow(_edition, [_desk("sport"), _desk("arts")], name="paper")


def pay_back(order: str) -> str:
    """Refund an order."""
    with Path("refunds").open("a") as file:
        print(order, file=file)
    return "Refunded."


async def cashier(request):
    """For `ORDER`, refunds it and then holds its reply. For `ask ORDER`, asks two questions first."""
    *asks, order = current_request(request.messages).split()
    start = max(index for index, said in enumerate(request.messages) if said.role == "user")
    results = [said.content for said in request.messages[start:] if said.role == "tool"]
    if asks and len(results) < 2:
        if results:
            await held(order)
        return call("ask_user", question=f"Question {len(results) + 1}?")
    if "Refunded." not in results:
        return call("pay_back", order=order)
    await held(order)
    return f"{order}: {' '.join(results)}"


till = SwarmTeam([Agent("cashier", model=ScriptedModel(cashier), tools=[pay_back], ask_user=True)], name="till")


async def _nap(message, ctx):
    await ctx.sleep("nap", 3600)


napping = Workflow(_nap, [], name="napping")
