"""The teams under test: a swarm, a leader that fans out and a workflow, which share a clerk; one with triggers."""

import asyncio
import contextlib
import os
import random
import time
import uuid

import anyio

from teambus import (
    Agent,
    FunctionAgent,
    Limits,
    OpenAIChat,
    OutcomeUnknown,
    Schedule,
    StoreFull,
    Subscription,
    SwarmCenterTeam,
    SwarmTeam,
    Team,
    ToolContext,
    ToolError,
    Workflow,
    tool,
)
from teambus.coordinator.admission.lane import Lane
from teambus.coordinator.triggers import subscriptions
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.queue import Delivery
from teambus_protocol.storage.journal import Journal
from teambus_protocol.storage.triggers import SubscriptionPosition
from tests.chaos import triggers
from tests.chaos.records import blocking, heard, mended, note

TIMEOUT = 25
LIMITS = Limits(history_tokens=250)
"""So small that a session's third task mostly needs a summary."""


async def act(name, task, nonce, ctx):
    note("tool", name=name, task=task, nonce=nonce, key=ctx.idempotency_key, real_task=ctx.task_id)
    if blocking(os.getpid()).exists():
        time.sleep(3600)
    await anyio.sleep(random.Random(nonce).uniform(0.05, 0.5))
    note("tool_done", name=name, task=task, nonce=nonce)
    return f"did {nonce}"


@tool(timeout=TIMEOUT)
async def charge(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("charge", task, nonce, ctx)


@tool(idempotent=True, timeout=TIMEOUT)
async def lookup(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("lookup", task, nonce, ctx)


@tool(approval=True, timeout=TIMEOUT)
async def refund(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("refund", task, nonce, ctx)


@tool(approval=True, approval_timeout=1)
async def expire(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("expire", task, nonce, ctx)


@tool(timeout=TIMEOUT)
async def book(message: str, nonce: str) -> str:
    note("booking", message=message, nonce=nonce)
    await anyio.sleep(random.Random(nonce).uniform(0.05, 0.5))
    return "booked"


async def step(name, task, built_on):
    note("step", name=name, task=task, value=(value := f"w{uuid.uuid4().hex[:12]}"), built_on=built_on)
    await anyio.sleep(random.uniform(0.05, 0.3))
    return value


def ship(task, fails):
    if fails and not mended(task).exists():
        raise ConnectionError


async def pipeline(message, ctx):
    task = message.split()[0].strip("<>")

    async def pay():
        with contextlib.suppress(OutcomeUnknown):
            return await ctx.step("pay", step, "pay", task, [])
        return "cut"

    paid, reply = await asyncio.gather(pay(), ctx.call("clerk", "clerk", message, conversation="all"))
    await ctx.ask("confirm", paid)
    looked = await ctx.step("look", step, "look", task, [paid], idempotent=True)
    await ctx.sleep("rest", 0.5)
    filed = await ctx.step("file", step, "file", task, [paid, looked], idempotent=True)
    await ctx.step("ship", ship, task, message.endswith(" !"), idempotent=True)
    return f"{reply.content} {paid} {looked} {filed}"


async def handle(message, ctx):
    note("taken", message=message, task=ctx.task_id, key=ctx.idempotency_key)
    kind, _, number = message.partition(" ")
    if kind == "order" and (fate := triggers.fate_of(int(number))) in ("follow", "aside"):
        where = {"start_at": time.time() + 2} if fate == "follow" else {"session_id": f"aside{number}"}
        while True:
            try:
                await ctx.submit(f"{fate} {number}", **where)
                break
            except StoreFull:  # It was not accepted, so like the client we try until it is.
                await anyio.sleep(0.5)
    await anyio.sleep(random.uniform(0.05, 2.5))
    return message


def order_in(message):
    return f"order {int(message.data)}"


async def hear(result):
    await anyio.sleep(random.uniform(0, 0.2))
    if random.random() < 0.1:
        raise ToolError("The system that is to hear of it is down.")
    note("notice", task=result.task_id, status=result.status)
    heard(result.session_id).touch()


def model(agent):
    """The request tells the model server who is calling."""
    return OpenAIChat(agent, base_url=os.environ["CHAOS_MODEL"], user=str(os.getpid()))


clerk = Agent("clerk", model=model("clerk"), tools=[charge, lookup, refund, expire, book], ask_user=True)
auditor = Agent("auditor", model=model("auditor"), tools=[lookup])
swarm = SwarmCenterTeam(Agent("triage", model=model("triage")), [clerk], limits=LIMITS, on_task_finished=hear)
panel = Team([clerk, auditor], model=model("leader"), limits=LIMITS, on_task_finished=hear)
flow = Workflow(pipeline, [clerk], limits=LIMITS, on_task_finished=hear)
handler = FunctionAgent("handler", handle, idempotent=True)
orders = Subscription("orders", triggers.SUBJECT, message=order_in, session_id=order_in)
auto = SwarmTeam([handler], triggers=[Schedule("tick", "*/2 * * * * *", "tick"), orders], on_task_finished=hear)

# To show that the checker can fail, a run may break what it checks.
if os.environ.get("CHAOS_BREAK") == "fence":
    fenced = Store.append_after

    async def append_after(store, stream, subject, data, expected, **options):
        # The first claim keeps its compare-and-set, since its failure is how a successor learns of the journal.
        if stream == store.names.journals and expected:
            return await store.append(subject, data)
        return await fenced(store, stream, subject, data, expected, **options)

    Store.append_after = append_after
elif os.environ.get("CHAOS_BREAK") == "journal":
    read = Journal.read

    async def read_without_steps(journal):
        await read(journal)
        journal.steps.clear()

    Journal.read = read_without_steps
elif os.environ.get("CHAOS_BREAK") == "halt":

    async def leave_open(journal):
        return True

    Journal.halt = leave_open
elif os.environ.get("CHAOS_BREAK") == "admission":
    Lane.has_room = lambda *_: True
elif os.environ.get("CHAOS_BREAK") == "triggers":
    acknowledge = Delivery.ack

    async def mostly_acknowledge(delivery):
        if delivery.message.subject != triggers.SUBJECT or random.random() < 0.8:
            await acknowledge(delivery)

    Delivery.ack, SubscriptionPosition.has_passed = mostly_acknowledge, lambda *_: False
    subscriptions.digest = lambda *_, length: uuid.uuid4().hex[:length]
