"""The two ways to run a job: in a child process, or in ours."""

import asyncio
import os
import pickle
import socket
import sys
from pathlib import Path

import anyio

from teambus.local.app import JobInApp
from teambus.local.forks import Forked, Forks
from teambus.local.jobs import Job, serve
from teambus.local.pickling import dump_job
from teambus.local.supervise import Child, Supervised
from teambus_protocol.errors import InvalidInput
from teambus_protocol.logs import log
from teambus_protocol.settings import Settings


class InChild(Supervised):
    _settings: Settings

    def __init__(self, forks: Forks, job: Job, source: JobInApp | None = None) -> None:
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
            writer.write(
                pickle.dumps((self.label, sys.path, sys.argv, self._folder, dict(os.environ), self._settings))
                + self._job
            )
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
        self._job, self._stop = job, asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    async def run_on(self, settings: Settings) -> None:
        ready = asyncio.get_running_loop().create_future()
        self._serving = asyncio.create_task(serve(self._job, settings, self._stop, lambda: ready.set_result(None)))
        await asyncio.wait([ready, self._serving], return_when=asyncio.FIRST_COMPLETED)
        if self._serving.done():
            self._serving.result()
        self._serving.add_done_callback(self._ended)

    async def stop(self, grace: float) -> None:
        self._stop.set()
        if self._serving:
            with anyio.move_on_after(grace):
                await asyncio.wait([self._serving])
            self._serving.cancel()
            await asyncio.wait([self._serving], timeout=5)

    def _ended(self, serving: "asyncio.Task[None]") -> None:
        if not serving.cancelled() and (error := serving.exception()):
            log().error("stopped serving", process=self._job.label, error=str(error))


Runner = InChild | InProcess
