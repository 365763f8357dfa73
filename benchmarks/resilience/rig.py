"""A NATS server, a model server and `teambus up`, all at default settings, with a client."""

import asyncio
import collections
import contextlib
import functools
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

from teambus import Client, TaskFailed
from tests.support.commands import Commands
from tests.support.model_server import Calls, ModelServer, failure
from tests.support.nats_server import NatsServer

CALLS_PER_TASK = 4


class Model:
    """Serves `slots` requests at once. The rest queue or, with `refuses`, get a 429."""

    def __init__(self, slots=1000, seconds=0.05, *, spread=0, refuses=False, per_minute=None):
        self._slots, self._seconds, self._spread, self._refuses = asyncio.Semaphore(slots), seconds, spread, refuses
        self._per_minute, self._recent, self._chance = per_minute, collections.deque(), random.Random(0)
        self.down_with = None
        self.served, self.refused = [], 0

    async def reply(self, request):
        if refusal := self._refusal():
            self.refused += 1
            return refusal
        messages = request["messages"]
        start = max(at for at, message in enumerate(messages) if message["role"] == "user")
        task, seconds = re.search(r"<(\S+) (\S+)>|()()$", str(messages)).group(1, 2)
        async with self._slots:
            await asyncio.sleep(self._seconds * self._chance.lognormvariate(-(self._spread**2) / 2, self._spread))
        self.served.append((task, time.time()))
        if messages[start + 1 :] or not task:
            return "Done."
        offered = [tool["function"]["name"] for tool in request["tools"]]
        return Calls(("work", {"task": task, "seconds": float(seconds)}) if "work" in offered else (offered[0], {}))

    def _refusal(self):
        if self.down_with:
            return failure(self.down_with)
        if self._refuses and self._slots.locked():
            return failure(429, "Too many requests at once.")
        if self._per_minute:
            now = time.monotonic()
            while self._recent and self._recent[0] < now - 60:
                self._recent.popleft()
            in_a_second = sum(at > now - 1 for at in self._recent)
            if len(self._recent) >= self._per_minute or in_a_second > self._per_minute / 60:
                return failure(429, "Rate limit reached.", {"Retry-After": "1"})
            self._recent.append(now)
        return None


class Rig:
    def __init__(self, client, folder, start):
        self.client, self.folder, self.start = client, folder, start

    async def ask(self, task, seconds=0, **options):
        """The task's id, its status, and when it ended."""
        try:
            result = await self.client.run("shop", f"<{task} {seconds}>", task_id=task, **options)
        except TaskFailed as error:
            result = error.result
        return task, result.status, time.time()

    async def chat(self, name, count, **options):
        """The seconds that each of some tasks took, which come one after another."""
        times = []
        for number in range(count):
            began = time.time()
            times.append((await self.ask(f"{name}{number}", **options))[2] - began)
            await asyncio.sleep(0.5)
        return times

    async def ask_many(self, count, seconds=0):
        return await asyncio.gather(*(self.ask(f"t{number}", seconds) for number in range(count)))

    def tool_starts(self):
        """Each as its task, its process and its time."""
        path = self.folder / "started"
        rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [(task, int(pid), float(at)) for task, pid, at in rows]


@contextlib.asynccontextmanager
async def running(model, *, app="benchmarks.resilience.app:team", replicas=1, bus_config="", binary=None, **settings):
    with (
        tempfile.TemporaryDirectory() as name,
        NatsServer(Path(name, "nats"), bus_config, binary=binary) as bus,
        ModelServer(model.reply) as server,
        contextlib.closing(Commands(Path(name))) as commands,
    ):
        env = {"NATS_URL": bus.url, "MODEL_URL": server.url, **{key: str(value) for key, value in settings.items()}}
        commands.launch = subprocess.Popen  # As users start them, or their memory would be counted wrongly.
        commands.start("up", app, "--replicas", replicas, ready="is ready on", env=env)
        async with Client(bus.url) as client:
            yield Rig(client, Path(name), functools.partial(commands.start, env=env))


def megabytes(pid):
    with contextlib.suppress(OSError, TypeError):
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000
    return 0
