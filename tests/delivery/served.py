"""A team whose model is a server of the test's, which can hold requests, be down, or choke on one of them.

A message is a name and then orders: "a hold" waits in the model until `Model.release("a")`.
"""

import asyncio
import contextlib
import time

import anyio

from teambus import Agent, Client, Limits, OpenAIChat, SwarmCenterTeam, tool
from tests.support.commands import PATIENCE
from tests.support.model_server import Calls, failure


class Model:
    def __init__(self):
        self.down_with, self.released = None, set()
        self.asked, self.refused = [], []
        """Each request as its task's name and its time."""

    def names(self):
        return [name for name, _ in self.asked]

    def release(self, *names):
        self.released.update(names)

    async def reply(self, request):
        last = request["messages"][-1]
        name, *orders = next(m["content"] for m in reversed(request["messages"]) if m["role"] == "user").split()
        if refusal := self.down_with or (failure(500) if "choke" in orders else None):
            self.refused.append((name, time.time()))
            return refusal
        self.asked.append((name, time.time()))
        while "hold" in orders and not {name, "all"} & self.released:
            await asyncio.sleep(0.01)
        if "choke_later" in orders:
            return failure(400)
        if last["role"] == "tool":
            return last["content"]
        if "nest" in orders:
            return Calls(("ask_again", {"message": " ".join([f"{name}.", *orders[1:]])}))
        if calls := [order for order in orders if order in ("sleep", "refund", "transfer_to_absent")]:
            return Calls((calls[0], {}))
        return f"{name} answered by {request['model']}"


async def ask_again(message: str) -> str:
    async with Client() as client:
        return (await client.run("shop", message)).content


async def sleep() -> str:
    await anyio.sleep_forever()


@tool(approval=True)
def refund() -> str:
    return "refunded"


def shop(models, deadline):
    """`models` is each one's options."""
    models = [OpenAIChat(**options) for options in models]
    clerk = Agent("clerk", model=models if models[1:] else models[0], tools=[ask_again, sleep, refund])
    absent = Agent("absent", model=models[0])
    return SwarmCenterTeam(clerk, [absent], name="shop", limits=Limits(deadline=deadline))


class Shop:
    """Starts the processes. Nobody ever serves the agent `absent`."""

    def __init__(self, cli, url):
        self._cli, self.url = cli, url

    def start(self, *fallbacks, deadline=3600, **options):
        models = [{"id": "m", "base_url": self.url, **options}, *fallbacks]
        self._cli.write("app.py", f"from {__name__} import shop\nteam = shop({models}, {deadline})")
        self.worker = self._cli.start("worker", "app.py", "--agent", "clerk", ready=None)
        self.coordinator = self.add_coordinator()
        self.worker.wait_for("ready")

    def add_coordinator(self):
        return self._cli.start("coordinator", "app.py")

    def add_worker(self):
        return self._cli.start("worker", "app.py", "--agent", "clerk")


async def waits_because_of(task, words):
    """Other reasons may come first: a worker that is slow to answer a roll call looks absent for a moment."""
    async with asyncio.timeout(PATIENCE), contextlib.aclosing(task.events()) as events:
        return await anext(e.reason async for e in events if e.type == "waiting" and words in e.reason)


async def answers(tasks):
    return [(await task.result()).content for task in tasks]
