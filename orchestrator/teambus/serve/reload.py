"""`teambus up --reload`: each change to the code is a small deploy.

This process holds the bus and imports none of the user's code. It starts a new `teambus up` beside the old one, and
stops the old one only once the new one is ready. So code that cannot start leaves the team as it was.
"""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import anyio
import watchfiles

from teambus.client import locate
from teambus.local.buses import bus_for_team
from teambus.local.health import Health
from teambus.local.loop import first_error
from teambus.local.process import Process
from teambus.local.signals import stop_on_signals
from teambus.serve.app import folder_of


class Reloader:
    def __init__(self, arguments: Sequence[str], say: Callable[[str], None]) -> None:
        """`arguments` are those of `teambus up`."""
        self._arguments, self._say = arguments, say
        self._serving: Process | None = None
        self._started: list[Process] = []

    async def run(self, apps: Iterable[str], url: str | None, health: Health) -> int:
        """Returns the exit status, which is that of the first `teambus up` if that could not start."""
        folders = {folder_of(app) for app in apps}
        changes, changed = anyio.create_memory_object_stream[None](1)
        with first_error(), changes, changed:
            async with bus_for_team(url, locate.DEFAULT_FOLDER), anyio.create_task_group() as group:

                async def watch() -> None:
                    async for found in watchfiles.awatch(*folders, watch_filter=watchfiles.PythonFilter()):
                        _forget_bytecode(path for _, path in found)
                        with contextlib.suppress(anyio.WouldBlock):
                            changes.send_nowait(None)

                async def reload_on_changes() -> None:
                    async for _ in changed:
                        await self._reload()

                try:
                    stop = stop_on_signals()
                    if all(folder.is_dir() for folder in folders):  # If not, `teambus up` says what is wrong.
                        group.start_soon(watch)
                    if not await self._deploy():
                        return self._started[0].status or 1
                    health.checks = [self._problem]
                    group.start_soon(reload_on_changes)
                    await stop.wait()
                finally:
                    group.cancel_scope.cancel()
                    with anyio.CancelScope(shield=True):
                        await self._stop_all()
        return 0

    async def _reload(self) -> None:
        self._say("teambus: the code has changed")
        if await self._deploy():
            self._say("teambus: reloaded")
        else:
            self._say("teambus: the new code could not start, so the old code goes on. Correct it, and save again.")

    async def _deploy(self) -> bool:
        for ended in [each for each in self._started if each.status is not None]:
            ended.kill()  # Its guard is still there.
            self._started.remove(ended)
        ours, theirs = os.pipe()
        with os.fdopen(ours, "rb", buffering=0) as news:
            with os.fdopen(theirs, "wb"):
                command = [sys.executable, "-P", "-m", "teambus", "up", f"--ready-fd={theirs}"]
                command += [*["--successor"] * bool(self._serving), *self._arguments]
                self._started.append(new := Process(command, pass_fds=[theirs]))
            await anyio.wait_readable(ours)
            is_ready = bool(news.read(1))
        if not is_ready:
            await new.exited.wait()
            return False
        if self._serving:
            self._serving.terminate()  # Its steps under way finish, and their tasks go on in the new code.
        self._serving = new
        return True

    async def _stop_all(self) -> None:
        if self._started and self._started[-1] is not self._serving:
            self._started[-1].kill()
        if self._serving:
            self._serving.terminate()
        for process in self._started:
            await process.exited.wait()
            process.kill()

    def _problem(self) -> str | None:
        return None if self._serving and self._serving.status is None else "The team's launcher has ended."


def _forget_bytecode(paths: Iterable[str]) -> None:
    """Python takes a file for unchanged if it has the same size and was saved in the same second."""
    for path in paths:
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
