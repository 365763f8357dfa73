"""The launcher's side of the fork server."""

import asyncio
import contextlib
import os
import select
import signal
import socket
import sys
from functools import cache

import anyio

from teambus.local.process import Process, dismiss, on_our_exit

REQUEST_BYTES = 16


class Forks:
    """`stdout` is where the children's prints go, if not to ours."""

    def __init__(self, stdout: int | None = None) -> None:
        self._stdout = stdout
        self._server: tuple[Process, socket.socket] | None = None

    def start(self) -> socket.socket:
        """May be called early, so that the server loads while the caller does."""
        if self._server is None or self._server[0].status is not None:
            self.close()
            ours, theirs = socket.socketpair()
            with theirs:
                # -P keeps a user's own json.py or worker.py from shadowing what we import.
                command = [sys.executable, "-P", "-m", "teambus.local.fork_server"]
                self._server = Process(command, stdin=theirs, stdout=self._stdout), ours
        return self._server[1]

    def close(self) -> None:
        if self._server:
            self._server[0].kill()
            self._server[1].close()
            self._server = None


class Forked:
    """Like `Process`, it runs in a guarded group of its own. If the server dies, it counts as dead too."""

    def __init__(self, forks: Forks, parent: socket.socket) -> None:
        self._guard = on_our_exit("kill -KILL 0")
        self._news, theirs = os.pipe()
        self._numbers: list[int] = []
        self.exited = anyio.Event()
        with contextlib.suppress(ConnectionError):
            socket.send_fds(forks.start(), [b"%*d" % (REQUEST_BYTES, self._guard.pid)], [parent.fileno(), theirs])
        os.close(theirs)
        asyncio.get_running_loop().add_reader(self._news, self._read)

    @property
    def pid(self) -> int | None:
        return self._numbers[0] if self._numbers else None

    @property
    def status(self) -> int | None:
        return self._numbers[1] if len(self._numbers) > 1 else None

    def terminate(self) -> None:
        if self.pid is None:
            self.kill()
        elif not self.exited.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        dismiss(self._guard)
        news = select.poll()
        news.register(self._news, select.POLLIN)
        while not self.exited.is_set() and self.pid and news.poll(2000):
            self._read()
        self._end()

    def _read(self) -> None:
        if said := os.read(self._news, 64):
            self._numbers += map(int, said.split())
        else:
            self._end()

    def _end(self) -> None:
        if not self.exited.is_set():
            asyncio.get_running_loop().remove_reader(self._news)
            os.close(self._news)
            self.exited.set()


@cache
def early_forks() -> Forks:
    """For a command: the server loads while the command does. Children print to stderr, since stdout is for results."""
    (forks := Forks(stdout=2)).start()
    return forks
