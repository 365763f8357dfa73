"""teambus as users run it: `teambus up` with its default settings and logging, and a client in another process."""

import asyncio
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import nats
from nats.js.api import StreamInfo

from benchmarks.speed.job import Failed
from benchmarks.speed.processes import ROOT, Child, command_line, is_running, wait_until
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import CLIENT, System
from teambus.client import locate

NAME = "teambus"
TEAMBUS = Path(sys.executable).with_name("teambus")
SYSTEMS = "benchmarks.speed.systems"
APP = f"{SYSTEMS}.teambus_team:team"
VARIANTS = f"{SYSTEMS}.teambus_variants"
SERVER, COORDINATOR, WORKER, LAUNCHER = "nats-server", "coordinator", "worker", "launcher"


@dataclass(frozen=True)
class Build:
    """An installed version of teambus."""

    name: str
    python: Path
    import_path: str


THIS_TREE = Build(NAME, Path(sys.executable), str(ROOT))


class Deployment(System):
    """With `bus`, it uses those servers, which `settings` must name, and not a private one.

    `client` is a module of `systems`. `model` is None for a team that needs no model server.
    """

    def __init__(
        self,
        stage: Stage,
        model: Model | None,
        app: str = APP,
        bus: tuple[Child, ...] = (),
        *,
        client: str = "teambus_client",
        build: Build = THIS_TREE,
        **settings: str,
    ):
        self.folder, self._stage, self._app = stage.folder(), stage, app
        self._teambus = build.python.with_name("teambus")
        self._env = (model.env if model else {}) | {"PYTHONPATH": build.import_path} | settings
        up = stage.start(LAUNCHER, [self._teambus, "up", app], self.folder, **self._env)
        up.wait_for_log("is ready on")
        command = [build.python, "-m", f"{SYSTEMS}.{client}"]
        super().__init__(build.name, model, stage.start(CLIENT, command, self.folder, **self._env), [up, *bus])

    def pids(self, *kinds: str) -> list[int]:
        if not (found := [pid for pid, label in self.processes().items() if label.startswith(kinds)]):
            raise Failed(f"No process of the team shows as {' or '.join(kinds)} in its command line.")
        return found

    def add_worker(self, agent: str) -> None:
        command = [self._teambus, "worker", self._app, "--agent", agent]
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
