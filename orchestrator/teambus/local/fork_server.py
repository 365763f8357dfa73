"""Workers are forked from this helper process, which has already imported teambus, so each starts quickly.

It runs none of the user's code, and has no thread, event loop or connection for a child to inherit. Each request on its
stdin is a process group to join, with two descriptors: the child's socket, and a pipe for its id and then its status.
"""

import contextlib
import gc
import importlib
import io
import os
import signal
import socket
import sys
from typing import NoReturn, cast

from teambus.local import child
from teambus.local.forks import REQUEST_BYTES

_NEEDED_BY_CHILDREN = (
    "anyio._backends._asyncio",
    "docstring_parser",
    "structlog",
    "teambus.serve.agents",
    "teambus_worker.models.openai.connection",
)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):  # A line at a time, so that the lines of a team's processes do not mix.
        cast(io.TextIOWrapper, stream).reconfigure(line_buffering=True, write_through=False)
    gc.disable()  # `settle_memory` turns it on again, in each child.
    for module in _NEEDED_BY_CHILDREN:
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    gc.freeze()  # Or each child's collector would write to, and so copy, the pages that they share.
    launcher, pipes = socket.socket(fileno=0), dict[int, int]()

    def reap(*_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                _tell(pipe := pipes.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
                os.close(pipe)

    signal.signal(signal.SIGCHLD, reap)
    while (request := socket.recv_fds(launcher, REQUEST_BYTES, 2))[0]:
        group, (parent, pipe) = int(request[0]), request[1]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until we know whose pipe this is.
        if (pid := os.fork()) == 0:
            _become_child(group, parent, [pipe, *pipes.values()])
        os.close(parent)
        pipes[pid] = pipe
        _tell(pipe, pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def _become_child(group: int, parent: int, not_ours: list[int]) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, group)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in not_ours:
            os.close(descriptor)
        os.set_inheritable(parent, False)
        status = child.main(socket.socket(fileno=parent))
    finally:
        os._exit(status)  # Never back into the server's loop; nor may a tool's abandoned thread keep the process alive.


def _tell(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


if __name__ == "__main__":
    main()
