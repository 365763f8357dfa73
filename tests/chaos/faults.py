"""The faults, each noted with its victim and its span of time."""

import asyncio
import contextlib
import os
import signal
import time

from teambus_protocol.schema.errors import BusUnavailable
from tests.chaos.records import note

LEASE = 5


class Faults:
    def __init__(self, rng, folder, members, nodes, store):
        self._rng, self._folder, self._members, self._nodes, self._store = rng, folder, members, nodes, store
        self._server_is_down = False

    async def inject(self, count, seconds):
        kinds = {"kill worker": 7, "kill coordinator": 3, "kill client": 1, "freeze": 4, "cut": 4, "kill server": 1}
        deck = []
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                await asyncio.sleep(self._rng.uniform(0.5, 1.5) * seconds / count)
                deck = deck or self._rng.sample(list(kinds), sum(kinds.values()), counts=kinds.values())
                group.create_task(self.one(deck.pop()))

    async def one(self, kind, **fields):
        if kind == "kill server":
            return await self._kill_server(fields)
        role = kind.partition(" ")[2]
        while not (able := [m for m in self._members if m.name.startswith(role) and m.ready.is_set() and not m.busy]):
            if role == "client" and self._members[-1].done.is_set():
                role = "worker"
            await asyncio.sleep(0.1)
        # The clerks run the tools, which is where a fault can do most harm.
        victim = self._rng.choices(able, [4 if "clerk" in member.name else 1 for member in able])[0]
        pid, began, victim.busy = victim.process.pid, time.time(), True
        with contextlib.suppress(ProcessLookupError):
            if kind == "freeze":
                os.kill(pid, signal.SIGSTOP)
                await asyncio.sleep(LEASE + self._rng.uniform(1.5, 4))
                os.kill(pid, signal.SIGCONT)
            elif kind == "cut":
                await victim.wire.cut(self._rng.uniform(0.2, LEASE + 4), silently=self._rng.random() < 0.5)
            else:
                victim.ready.clear()
                os.kill(pid, signal.SIGKILL)
        victim.busy = False
        return note("fault", self._folder, kind=kind, victim=victim.name, pid=pid, began=began, **fields)

    async def _kill_server(self, fields):
        while self._server_is_down:
            await asyncio.sleep(0.1)
        self._server_is_down = True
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
        self._server_is_down = False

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
