"""teambus as users run it: `teambus up` with its default settings and logging, and a client in another process."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import nats
from nats.js.api import StreamInfo

from benchmarks.speed.job import Failed
from benchmarks.speed.processes import Child, command_line, is_running, wait_until
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import CLIENT, System
from teambus.client import locate

NAME = "teambus"
TEAMBUS = Path(sys.executable).with_name("teambus")
APP = "benchmarks.speed.systems.teambus_team:team"
VARIANTS = "benchmarks.speed.systems.teambus_variants"
SERVER, COORDINATOR, WORKER, LAUNCHER = "nats-server", "coordinator", "worker", "launcher"


class Deployment(System):
    """With `bus`, it uses those servers, which `settings` must name, and not a private one."""

    def __init__(self, stage: Stage, model: Model, app: str = APP, bus: tuple[Child, ...] = (), **settings: str):
        self.folder, self._stage, self._app, self._env = stage.folder(), stage, app, model.env | settings
        up = stage.start(LAUNCHER, [TEAMBUS, "up", app], self.folder, **self._env)
        up.wait_for_log("is ready on")
        command = [sys.executable, "-m", "benchmarks.speed.systems.teambus_client"]
        super().__init__(NAME, model, stage.start(CLIENT, command, self.folder, **self._env), [up, *bus])

    def pids(self, *kinds: str) -> list[int]:
        if not (found := [pid for pid, label in self.processes().items() if label.startswith(kinds)]):
            raise Failed(f"No process of the team shows as {' or '.join(kinds)} in its command line.")
        return found

    def add_worker(self, agent: str) -> None:
        command = [TEAMBUS, "worker", self._app, "--agent", agent]
        worker = self._stage.start(f"{WORKER} {agent} {len(self._servers)}", command, self.folder, **self._env)
        worker.wait_for_log("is ready on")
        self._servers.append(worker)

    def restart_coordinator(self) -> None:
        """Returns once `up` has started another. Tasks wait in their queue until that one is ready."""
        (old,) = self.pids(COORDINATOR)
        os.kill(old, signal.SIGTERM)
        wait_until(lambda: not is_running(old), "the coordinator to stop")
        wait_until(lambda: COORDINATOR in self.processes().values(), "a new coordinator")

    def streams(self) -> list[StreamInfo]:
        if not (urls := self._env.get("NATS_URL")):
            address = locate.read_address(self.folder / locate.DEFAULT_FOLDER)
            urls = f"nats://{address.token}@127.0.0.1:{address.port}"

        async def ask() -> list[StreamInfo]:
            async with await nats.connect(urls.split(",")) as bus:
                return await bus.jetstream(timeout=30).streams_info()

        return asyncio.run(ask())

    def _label(self, child: Child, pid: int) -> str:
        """The fork server, and the shells that guard the launcher's children, count as the launcher."""
        if pid == child.pid or not (command := command_line(pid)):
            return child.name
        if Path(command[0]).name == SERVER:
            return SERVER
        title = " ".join(command).strip().removeprefix("teambus ")
        if title.startswith(COORDINATOR):
            return COORDINATOR
        return title if title.startswith(WORKER) else child.name
