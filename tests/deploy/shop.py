"""A team whose tools keep a record of each run. `charge` does not end until a file named after its task exists."""

import os
from pathlib import Path

import anyio

from teambus import Agent, SwarmCenterTeam, ToolContext
from teambus.testing import ScriptedModel, call


async def charge(context: ToolContext) -> str:
    _record("charge", context)
    while not Path(context.task_id).exists():
        await anyio.sleep(0.02)
    return "charged"


def ship(context: ToolContext) -> str:
    _record("ship", context)
    return "shipped"


def sell(request):
    results = {m.name: m.content for m in request.messages if m.role == "tool" and m.name in ("charge", "ship")}
    return next((call(name) for name in ("charge", "ship") if name not in results), ", ".join(results.values()))


def runs(folder, task):
    """Each tool that was run for the task, with the process that ran it."""
    record = folder / f"{task}.runs"
    return (
        [(tool, int(pid)) for tool, pid in map(str.split, record.read_text().splitlines())] if record.exists() else []
    )


def _record(tool, context):
    with Path(f"{context.task_id}.runs").open("a") as file:
        file.write(f"{tool} {os.getpid()}\n")


team = SwarmCenterTeam(
    name="shop",
    triage=Agent("triage", model=ScriptedModel([call("transfer_to_clerk")])),
    agents=[Agent("clerk", model=ScriptedModel(sell), tools=[charge, ship])],
    after_worker="stay",
)
