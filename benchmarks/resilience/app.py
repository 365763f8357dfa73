"""The team that is measured: triage, and a desk with two tools. A task makes four model calls."""

import os
import signal
import time
from pathlib import Path

import anyio

from teambus import (
    Agent,
    FunctionAgent,
    Limits,
    OpenAIChat,
    Quota,
    Subscription,
    SwarmCenterTeam,
    SwarmTeam,
    Transfer,
    tool,
)

model = OpenAIChat("m", base_url=os.environ["MODEL_URL"], requests_per_minute=float(os.environ.get("RPM", 0)) or None)
quota = Quota(tokens=int(tokens)) if (tokens := os.environ.get("QUOTA")) else None


@tool(idempotent=True)
async def work(task: str, seconds: float) -> str:
    with Path("started").open("a") as file:
        file.write(f"{task} {os.getpid()} {time.time()}\n")
    await anyio.sleep(seconds)
    if task == "killer":
        os.kill(os.getpid(), signal.SIGKILL)
    return "worked"


team = SwarmCenterTeam(
    Agent("triage", model=model),
    [Agent("desk", model=model, tools=[work])],
    name="shop",
    limits=Limits(deadline=float(os.environ.get("DEADLINE", 3600)), per_user=quota),
)


async def route(message):
    return Transfer("idle" if "idle" in message else "slow")


two_desks = SwarmCenterTeam(
    FunctionAgent("triage", route),
    [
        Agent("slow", model=model, tools=[work], concurrency=int(os.environ.get("SLOTS", 1000))),
        Agent("idle", model=model),
    ],
    name="shop",
    after_worker="relay",
)


async def echo(message):
    return message


async def hear(result):
    pass


subscriber = SwarmTeam(
    [FunctionAgent("echo", echo)], triggers=[Subscription("delayed", "orders.delayed")], on_task_finished=hear
)
