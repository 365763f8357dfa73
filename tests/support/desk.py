"""A team that does what its message says, and keeps its own record of all that really ran.

"orders lookup:a hold:b think:c" has triage transfer to orders, which calls lookup("a"), then hold("b"), and then has a
model call that waits. Whatever waits goes on once `Ledger.release(tag)` is called. The answer joins the tools' results.
"""

import json
import os
import signal
from pathlib import Path

import anyio

from teambus import Agent, Limits, SwarmCenterTeam, ToolContext, tool
from teambus.testing import ScriptedModel, call
from tests.support.commands import until, wait_until


class Ledger:
    def __init__(self, folder=None):
        self.folder = Path(folder or os.environ["DESK"])

    def note(self, what, tag, **fields):
        with (self.folder / "ledger").open("a") as file:
            file.write(json.dumps({"what": what, "tag": tag, "pid": os.getpid(), **fields}) + "\n")

    def find(self, what, tag=None):
        lines = (self.folder / "ledger").read_text().split("\n")[:-1] if (self.folder / "ledger").exists() else []
        return [row for row in map(json.loads, lines) if row["what"] == what and tag in (None, row["tag"])]

    def wait_for(self, what, tag):
        return wait_until(lambda: self.find(what, tag), f"{what} {tag}")[0]

    async def sees(self, what, tag):
        return (await until(lambda: self.find(what, tag)))[0]

    def release(self, tag):
        (self.folder / f"released-{tag}").touch()

    async def released(self, tag):
        try:
            while not (self.folder / f"released-{tag}").exists():
                await anyio.sleep(0.02)
        except anyio.get_cancelled_exc_class():
            self.note("stopped", tag)
            raise

    def model_calls(self):
        """Each as (agent, how many messages it was sent), which tells one step of a task from another."""
        return [(row["agent"], row["seen"]) for row in self.find("model")]


def lookup(tag: str) -> str:
    Ledger().note("lookup", tag)
    return f"found {tag}"


async def hold(tag: str) -> str:
    Ledger().note("hold", tag)
    await Ledger().released(tag)
    return f"held {tag}"


@tool(idempotent=True)
async def redo(tag: str, ctx: ToolContext) -> str:
    Ledger().note("redo", tag, key=ctx.idempotency_key)
    await Ledger().released(tag)
    return f"redone {tag}"


@tool(approval=True)
def refund(tag: str) -> str:
    Ledger().note("refund", tag)
    return f"refunded {tag}"


@tool(idempotent=True)
def die(tag: str) -> str:
    Ledger().note("die", tag)
    os.kill(os.getpid(), signal.SIGKILL)


def this_task(request):
    start = max(at for at, message in enumerate(request.messages) if message.role == "user")
    return request.messages[start].content, request.messages[start + 1 :]


def route(request):
    message, since = this_task(request)
    Ledger().note("model", message, agent=request.agent_name, seen=len(since))
    wanted = f"transfer_to_{message.split()[0]}"
    if not since and any(offered.name == wanted for offered in request.tools):
        return call(wanted)
    said = [m.content for m in since if m.role == "assistant" and m.content]
    return said[-1] if said else f"triage heard {message}"


async def obey(request):
    message, since = this_task(request)
    Ledger().note("model", message, agent=request.agent_name, seen=len(since))
    results = [m.content for m in since if m.role == "tool" and not m.name.startswith("transfer")]
    orders = [word.split(":") for word in message.split() if ":" in word]
    calls = [order for order in orders if order[0] != "think"]
    if len(results) < len(calls):
        name, tag = calls[len(results)]
        return call(name, tag=tag)
    for _, tag in (order for order in orders if order[0] == "think"):
        Ledger().note("think", tag)
        await Ledger().released(tag)
    return f"{request.agent_name}: {' | '.join(results) or message}"


def worker(name, **options):
    return Agent(
        name, role=f"Does {name}", model=ScriptedModel(obey), tools=[lookup, hold, redo, refund, die], **options
    )


def desk(name="desk", **options):
    options.setdefault("limits", Limits(deadline=float(os.environ.get("DESK_DEADLINE", 3600))))
    orders = worker("orders", concurrency=int(os.environ.get("DESK_SLOTS", 1000)))
    return SwarmCenterTeam(
        Agent("triage", model=ScriptedModel(route)), [orders, worker("billing")], name=name, **options
    )


team = desk()
expert = worker("Expert", service_id="expert-service")
APP = "tests.support.desk:team"
EXPERT = "tests.support.desk:expert"
