"""The processes of a run. Each reaches the bus through proxies of its own, so that it can be cut off."""

import asyncio
import contextlib
import os
import subprocess
import sys

from teambus.local.process import Process
from tests.support.cluster import see_all_join
from tests.support.commands import ROOT
from tests.support.nats_server import NatsServer, free_port
from tests.support.wire import Wire

APP = "tests.chaos.app"
SERVICES = {
    "coordinator swarm": ["coordinator", f"{APP}:swarm"],
    "coordinator panel": ["coordinator", f"{APP}:panel"],
    "coordinator flow": ["coordinator", f"{APP}:flow"],
    "coordinator auto": ["coordinator", f"{APP}:auto"],
    "worker auto": ["worker", f"{APP}:handler"],
    "worker flow": ["worker", f"{APP}:flow", "--agent", "leader"],
    "worker triage": ["worker", f"{APP}:swarm", "--agent", "triage"],
    "worker leader": ["worker", f"{APP}:panel", "--agent", "leader"],
    "worker clerk": ["worker", f"{APP}:clerk"],
    "worker auditor": ["worker", f"{APP}:auditor"],
}


@contextlib.contextmanager
def servers(folder, binary, count):
    """Their stores are in `folder`."""
    nodes = [NatsServer(folder / f"nats-{number}", binary=binary) for number in range(count)]
    ports = [free_port() for _ in nodes]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    for number, (node, port) in enumerate(zip(nodes, ports, strict=True)):
        cluster = f"cluster {{ name: chaos, listen: 127.0.0.1:{port}, no_advertise: true, routes: [{routes}] }}"
        node.configure(f"server_name: n{number}\n{cluster if count > 1 else ''}")

    def start():
        for node in nodes:
            running.enter_context(node)

    with contextlib.ExitStack() as running:
        start()
        if count > 1:
            see_all_join([node.folder for node in nodes], running.close, start)
        yield nodes


class Member:
    """One replica, or the client. It is started again whenever it dies, as a supervisor would."""

    def __init__(self, name, arguments, log, environment):
        self.name, self.wire, self.busy = name, Wire(), False
        self._arguments, self._log, self._environment = arguments, log, environment
        self.process, self.ready, self.done = None, asyncio.Event(), asyncio.Event()

    async def keep_running(self, nodes):
        environment = {**os.environ, **self._environment, "NATS_URL": await self.wire.lay(nodes)}
        try:
            while not self.done.is_set():
                with self._log.open("ab") as log:
                    offset, command = log.tell(), [sys.executable, "-m", *map(str, self._arguments)]
                    self.process = Process(
                        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=ROOT, env=environment
                    )
                while not self.process.exited.is_set() and b"ready" not in self._log.read_bytes()[offset:]:
                    await asyncio.sleep(0.1)
                if not self.process.exited.is_set():
                    self.ready.set()
                await self.process.exited.wait()
                self.ready.clear()
                self.process.kill()
                if self.process.status == 0:
                    self.done.set()
        finally:
            self.process.kill()
            self.wire.close()
