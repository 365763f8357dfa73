"""The teams under test: a swarm, and a leader that fans out. One clerk process serves both."""

import os
import random

import anyio

from teambus import Agent, OpenAIChat, SwarmCenterTeam, Team, ToolContext, tool
from teambus.coordinator.admission import Admission
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.storage.journal import Journal
from tests.chaos.records import note


async def act(name, task, nonce, ctx):
    note("tool", name=name, task=task, nonce=nonce, key=ctx.idempotency_key, real_task=ctx.task_id)
    await anyio.sleep(random.Random(nonce).uniform(0.05, 0.5))
    note("tool_done", name=name, task=task, nonce=nonce)
    return f"did {nonce}"


async def charge(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("charge", task, nonce, ctx)


@tool(idempotent=True)
async def lookup(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("lookup", task, nonce, ctx)


@tool(approval=True)
async def refund(task: str, nonce: str, ctx: ToolContext) -> str:
    return await act("refund", task, nonce, ctx)


def model(agent):
    """The request tells the model server who is calling."""
    return OpenAIChat(agent, base_url=os.environ["CHAOS_MODEL"], user=str(os.getpid()))


clerk = Agent("clerk", model=model("clerk"), tools=[charge, lookup, refund])
auditor = Agent("auditor", model=model("auditor"), tools=[lookup])
swarm = SwarmCenterTeam(Agent("triage", model=model("triage")), [clerk])
panel = Team([clerk, auditor], model=model("leader"))

# To show that the checker can fail, a run may break what it checks.
if os.environ.get("CHAOS_BREAK") == "fence":
    fenced = Store.append_after

    async def append_after(store, stream, subject, data, expected):
        # The first claim keeps its compare-and-set, since its failure is how a successor learns of the journal.
        if stream == store.names.journals and expected:
            return await store.append(subject, data)
        return await fenced(store, stream, subject, data, expected)

    Store.append_after = append_after
elif os.environ.get("CHAOS_BREAK") == "journal":
    read = Journal.read

    async def read_without_steps(journal):
        await read(journal)
        journal.steps.clear()

    Journal.read = read_without_steps
elif os.environ.get("CHAOS_BREAK") == "admission":
    Admission._has_room = lambda *_: True
