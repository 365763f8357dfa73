"""Child processes that cannot outlive us."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from typing import Any

import anyio


def on_our_exit(script: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """Starts a shell that runs `script` once this process has ended, even by kill -9: its input then closes."""
    command = ["/bin/sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "teambus-guard", *arguments]
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)


def dismiss(guard: "subprocess.Popen[bytes]") -> None:
    """Kills a guard and its process group."""
    if guard.returncode is None:  # Until it is reaped, its id cannot have been given to anyone else.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(guard.pid, signal.SIGKILL)
        guard.communicate()


class Process:
    """Runs in a process group led by a guard, so it and all that it starts end with us, however busy or frozen."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._guard = on_our_exit("kill -KILL 0")
        try:
            self._popen = subprocess.Popen(command, process_group=self._guard.pid, **options)
        except BaseException:
            dismiss(self._guard)
            raise

    @functools.cached_property
    def exited(self) -> anyio.Event:
        exited, loop = anyio.Event(), asyncio.get_running_loop()

        def watch() -> None:
            self._popen.wait()
            with contextlib.suppress(RuntimeError):  # The loop may have closed first.
                loop.call_soon_threadsafe(exited.set)

        threading.Thread(target=watch, daemon=True).start()
        return exited

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def terminate(self) -> None:
        self._popen.terminate()

    def kill(self) -> None:
        dismiss(self._guard)
        self._popen.wait()
