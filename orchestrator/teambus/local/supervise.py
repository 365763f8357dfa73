"""Keeping something running: started once, restarted whenever it dies or hangs, and stopped in good order."""

import time
from abc import ABC, abstractmethod

import anyio

from teambus.local.forks import Forked
from teambus.local.loop import spawn
from teambus.local.process import Process
from teambus_protocol.schema.errors import TeambusError
from teambus_protocol.telemetry.logs import log

Child = Process | Forked


class Supervised(ABC):
    def __init__(self, label: str) -> None:
        self.label = label
        self._process: Child | None = None
        self._watching: anyio.TaskHandle[None] | None = None

    @abstractmethod
    def _spawn(self) -> Child: ...

    @abstractmethod
    async def _until_ready(self, process: Child) -> None:
        """Raises `TeambusError` if the process ends first."""

    async def _until_stuck(self) -> None:
        """Returns if the process is alive and of no use. One that ends itself in that case needs no such watch."""
        await anyio.sleep_forever()

    async def start(self) -> None:
        self._process = self._spawn()
        await self._until_ready(self._process)
        self._watching = spawn(self._restart_when_dead())

    async def stop(self, grace: float) -> None:
        if self._watching:
            self._watching.cancel()
        if process := self._process:
            try:
                process.terminate()
                with anyio.move_on_after(grace):
                    await process.exited.wait()
            finally:
                process.kill()

    async def _until_dead_or_stuck(self, process: Child) -> None:
        async with anyio.create_task_group() as watching:

            async def kill_when_stuck() -> None:
                await self._until_stuck()
                process.kill()

            watching.start_soon(kill_when_stuck)
            await process.exited.wait()
            watching.cancel()

    async def _restart_when_dead(self) -> None:
        pause = 0.0
        while self._process:
            started = time.monotonic()
            await self._until_dead_or_stuck(self._process)
            self._process.kill()
            pid, status = self._process.pid, self._process.status
            log().warning("a process died, and is being restarted", process=self.label, pid=pid, status=status)
            await anyio.sleep(pause if time.monotonic() - started < 1 else 0)
            self._process = self._spawn()
            try:
                await self._until_ready(self._process)
                pause = 0.1
            except TeambusError as error:
                log().error("a process failed to restart", process=self.label, error=str(error))
                pause = min(pause * 2 + 0.1, 5)
