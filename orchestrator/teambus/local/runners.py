"""The two ways to run a job: in a child process, or in ours."""

import asyncio
import os
import pickle
import socket
import sys
from pathlib import Path

import anyio

from teambus.local.forks import Forked, Forks
from teambus.local.jobs import Job, serve
from teambus.local.loop import spawn
from teambus.local.pickling import dump_job
from teambus.local.supervise import Child, Supervised
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.telemetry.logs import log


class InChild(Supervised):
    _settings: Settings

    def __init__(self, forks: Forks, job: Job, source: object = None) -> None:
        """`source`, if given, is sent in place of the job, and unpickles as it."""
        super().__init__(job.label)
        self._job = dump_job(source or job)
        self._forks, self._folder = forks, Path.cwd()

    async def run_on(self, settings: Settings) -> None:
        self._settings = settings
        await self.start()

    def _spawn(self) -> Forked:
        self._socket, theirs = socket.socketpair()
        with theirs:
            return Forked(self._forks, theirs)

    async def _until_ready(self, process: Child) -> None:
        reader, writer = await asyncio.open_connection(sock=self._socket)
        try:
            surroundings = self.label, sys.path, sys.argv, self._folder, dict(os.environ), self._settings
            writer.write(pickle.dumps(surroundings) + self._job)
            said = await reader.read()
        except OSError:
            said = b""
        finally:
            writer.close()
        if said != b"ready":
            raise InvalidInput(f"The {self.label} could not start. {said.decode() or 'Its process died.'}")


class InProcess:
    """For `processes=False`. It still talks to the others only through the bus."""

    def __init__(self, job: Job) -> None:
        self._job, self._stop = job, anyio.Event()
        self._serving: anyio.TaskHandle[None] | None = None

    async def run_on(self, settings: Settings) -> None:
        started = anyio.Future[None]()

        async def serving() -> None:
            try:
                await serve(self._job, settings, self._stop, lambda _: setattr(started, "return_value", None))
            except Exception as error:
                if started.status is started.Status.PENDING:
                    started.exception = error
                else:
                    log().error("stopped serving", process=self._job.label, error=str(error))

        self._serving = spawn(serving())
        await started.wait()
        if started.exception:
            raise started.exception

    async def stop(self, grace: float) -> None:
        self._stop.set()
        if self._serving:
            with anyio.move_on_after(grace):
                await self._serving.wait()
            self._serving.cancel()
            with anyio.move_on_after(5):
                await self._serving.wait()


Runner = InChild | InProcess
