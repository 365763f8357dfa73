"""The faults, each noted with its victim and its span of time."""

import asyncio
import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import time

import anyio

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import BusUnavailable
from tests.chaos.records import blocking, note, read
from tests.support.disks import cut_last_block, stream_folder
from tests.support.model_server import Raw, failure

LEASE = 5
AGENTS = 4
SECONDS_BETWEEN_LOSSES = 3
DECK = {"kill worker": 14, "kill coordinator": 6, "kill client": 2, "freeze": 8, "cut": 8, "kill server": 2}
DECK |= {"model outage": 1, "429 storm": 1, "full store": 1, "block loop": 1}
ON_ONE_SERVER = {"full disk": 1, "lose writes": 2, "restore": 1}
DECKS_FOR_A_RESTORE = 3
"""A restore ends every task that is at work, so with one in each deck most tasks would test nothing else."""
STREAMS = ("sessions", "sessions", "journals", "journals", "inboxes", "turns", "index", "registry")
OUTAGES = (failure(503), failure(500), Raw(drop=True))
STORM = failure(429, headers={"Retry-After": "1"})


class Faults:
    def __init__(self, rng, folder, members, nodes, disk, store, model):
        self._rng, self._folder, self._members, self._nodes, self._store = rng, folder, members, nodes, store
        self._model, self._servers, self._filling = model, asyncio.Lock(), asyncio.Lock()
        self._disk, self._deck = disk, DECK | (ON_ONE_SERVER if len(nodes) == 1 else {})
        if not disk:
            self._deck.pop("full disk", None)

    async def inject(self, count, seconds):
        cards = self._cards()
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                await asyncio.sleep(self._rng.uniform(0.5, 1.5) * seconds / count)
                group.create_task(self.one(next(cards)))

    def _cards(self):
        for number in itertools.count():
            deck = self._rng.sample(list(self._deck), sum(self._deck.values()), counts=self._deck.values())
            yield from (kind for kind in reversed(deck) if kind != "restore" or number % DECKS_FOR_A_RESTORE == 0)

    async def one(self, kind, **fields):
        if kind == "kill server":
            return await self._kill_server(fields)
        if kind in ("model outage", "429 storm"):
            return await self._fail_model(kind)
        if kind == "full store":
            return await self._fill_store()
        if kind in ON_ONE_SERVER:
            return await self._harm_store(kind)
        victim = await (self._next_to_start_a_tool() if kind == "kill busy worker" else self._draw_victim(kind))
        pid, began, victim.busy = victim.process.pid, time.time(), True
        with contextlib.suppress(ProcessLookupError):
            if kind == "freeze":
                os.kill(pid, signal.SIGSTOP)
                await asyncio.sleep(LEASE + self._rng.uniform(1.5, 4))
                os.kill(pid, signal.SIGCONT)
            elif kind == "block loop":  # Its next tool does that, until the worker ends itself.
                blocking(pid, self._folder).touch()
            elif kind == "cut":
                await victim.wire.cut(self._rng.uniform(0.2, LEASE + 4), silently=self._rng.random() < 0.5)
            else:
                victim.ready.clear()
                os.kill(pid, signal.SIGKILL)
        victim.busy = False
        return note("fault", self._folder, kind=kind, victim=victim.name, pid=pid, began=began, **fields)

    async def _draw_victim(self, kind):
        role = "worker clerk" if kind == "block loop" else kind.partition(" ")[2]
        while not (able := [m for m in self._members if m.name.startswith(role) and m.ready.is_set() and not m.busy]):
            if role == "client" and self._members[-1].done.is_set():
                role = "worker"
            await asyncio.sleep(0.1)
        # These run the tools and the steps, which is where a fault can do most harm.
        return self._rng.choices(
            able, [4 if member.name in ("worker clerk", "worker flow", "worker auto") else 1 for member in able]
        )[0]

    async def _next_to_start_a_tool(self):
        since = time.time()
        while not (pids := [row["pid"] for row in read(self._folder) if row["what"] == "tool" and row["at"] > since]):
            await asyncio.sleep(0.02)
        return next(member for member in self._members if member.process.pid == pids[-1])

    async def _fail_model(self, kind):
        while len(self._model.answered) < AGENTS:  # A model that has never answered is not waited for.
            await asyncio.sleep(0.1)
        began = time.time()
        self._model.failures.append(trouble := (STORM, 0.7) if kind == "429 storm" else (self._rng.choice(OUTAGES), 1))
        await asyncio.sleep(self._rng.uniform(2, 10))
        self._model.failures.remove(trouble)
        note("fault", self._folder, kind=kind, victim="model", pid=0, began=began)

    async def _fill_store(self):
        """Makes one stream small, and fills it until it refuses even an empty message."""
        store, names, began = self._store, self._store.names, time.time()
        stream = self._rng.choice([names.sessions, names.inboxes, names.turns, names.journals, names.index])
        ballast, numbers = names.subjects_of(stream)[0].replace(">", "ballast"), itertools.count()
        async with self._filling:
            info = await store.info(stream)
            await store.api(
                f"STREAM.UPDATE.{stream}", info.config | {"max_bytes": info.state["bytes"] * 11 // 10 + 4_000_000}
            )
            for size in 200_000, 5000, 0:
                # A process that starts meanwhile gives the stream its old size again.
                with contextlib.suppress(BusUnavailable), anyio.move_on_after(5):
                    while True:
                        await Store(store.bus, 30).append(f"{ballast}.{next(numbers)}.x.x", b"x" * size)
            await asyncio.sleep(self._rng.uniform(2, 6))
            await store.api(f"STREAM.UPDATE.{stream}", info.config)
            await store.purge(stream, f"{ballast}.>")
        note("fault", self._folder, kind="full store", victim=stream, pid=0, began=began)

    async def _harm_store(self, kind):
        """The processes live through it, with all that they remember."""
        async with self._filling, self._servers:
            [node], began, victim = self._nodes, time.time(), "nats-server"
            store, backup = node.folder / "jetstream", self._folder / "backup"
            if kind == "full disk":
                with self._disk.shrunk():
                    await asyncio.sleep(self._rng.uniform(1, 4))
            elif kind == "restore":
                await asyncio.to_thread(subprocess.run, ["cp", "-r", store, backup], capture_output=True)
                await asyncio.sleep(self._rng.uniform(0.5, 3))
            node.kill()  # Most versions need a restart after a full disk, which a private bus gives them.
            if kind == "lose writes":
                cut_last_block(node.folder, victim := self._rng.choice(STREAMS), self._rng.choice([100, 1000, 10_000]))
            elif kind == "restore":
                shutil.rmtree(store)
                shutil.move(backup, store)
                shutil.rmtree(stream_folder(node.folder, "journals"))
            await asyncio.to_thread(node.start)
            note("fault", self._folder, kind=kind, victim=victim, pid=0, began=began)
            while not await self._store.api(f"STREAM.INFO.{self._store.names.journals}"):
                await asyncio.sleep(0.2)
            await asyncio.sleep(SECONDS_BETWEEN_LOSSES)

    async def _kill_server(self, fields):
        async with self._servers:
            await self._kill_one_server(fields)

    async def _kill_one_server(self, fields):
        node, kind = self._nodes[0], "kill server"
        if len(self._nodes) > 1:
            node, kind = self._nodes[await self._leader()], "kill stream leader"
        began = time.time()
        node.kill()
        await asyncio.sleep(self._rng.uniform(0.3, 2))
        await asyncio.to_thread(node.start)
        note("fault", self._folder, kind=kind, victim="nats-server", pid=0, began=began, **fields)
        if len(self._nodes) > 1:  # Three nodes survive the loss of one, so the next waits until this one has caught up.
            await self._leader()

    async def _leader(self):
        """The leader of one of the busy streams, once all their replicas are current."""
        names = self._store.names
        while True:
            with contextlib.suppress(BusUnavailable):
                streams = (names.sessions, names.inboxes, names.turns, names.journals)
                groups = [(await self._store.api(f"STREAM.INFO.{stream}")).cluster for stream in streams]
                if all(group.get("leader") and all(peer["current"] for peer in group["replicas"]) for group in groups):
                    return int(self._rng.choice(groups)["leader"][1:])
            await asyncio.sleep(0.2)
