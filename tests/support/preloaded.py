"""Starting Python processes quickly, by forking them from one that has already imported teambus.

The tests start thousands of processes, and importing is most of what each one costs. A forked process is as real as any
other: it has its own id, files, folder and environment, signals reach it, and it ends as the interpreter does.
"""

import atexit
import contextlib
import gc
import importlib
import io
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
_READ_AT_START = re.compile(r"PYTHON.*|LC_.*|LANG|TZ")  # A process with other values of these starts afresh.
_REQUEST_BYTES = 2**20
_MODULES = (
    "anyio._backends._asyncio",
    "docstring_parser",
    "structlog",
    "teambus.cli.main",
    "teambus.cli.serving",
    "teambus.cli.sessions",
    "teambus.cli.tasks",
    "teambus.cli.teams",
    "teambus.cli.waits",
    "teambus.serve.agents",
    "teambus_worker.models.openai.connection",
)


def start(command, *, stdin, stdout=None, stderr=None, cwd=None, env=None, process_group=None):
    """Like `subprocess.Popen`, for `python -P ...` with files as its streams."""
    env = dict(os.environ if env is None else env)
    assert command[:2] == [sys.executable, "-P"], command
    if _read_at_start(env) - {"PYTHONPATH": str(ROOT)}.items() != _parent().settings:
        options = {"cwd": cwd, "env": env, "process_group": process_group}
        return subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr, **options)
    request = {"arguments": command[2:], "cwd": str(cwd or Path.cwd()), "env": env, "group": process_group}
    streams = [stdin, stdout or 1, stderr or 2]
    return _parent().fork(request, [each if isinstance(each, int) else each.fileno() for each in streams])


@contextlib.contextmanager
def fork_servers():
    """Has the teams that this process starts get their fork server in the same way."""
    from teambus.local.process import Process, on_our_exit

    class PreloadedProcess(Process):
        def __init__(self, command, **options):
            self._guard = on_our_exit("kill -KILL 0")
            self._popen = start(command, process_group=self._guard.pid, **options)

    with mock.patch("teambus.local.forks.Process", PreloadedProcess):
        yield


def _read_at_start(env):
    return {(name, value) for name, value in env.items() if _READ_AT_START.fullmatch(name)}


class Forked:
    """The part of `subprocess.Popen` that the tests use. `news` is a pipe that gives the id, and then the status."""

    def __init__(self, news):
        self._news, self._reading = news, threading.Lock()
        self.pid, self.returncode = int(news.readline()), None

    def poll(self):
        with self._reading:
            if self.returncode is None and select.select([self._news], [], [], 0)[0]:
                with self._news:
                    self.returncode = int(self._news.readline())
        return self.returncode

    def wait(self, timeout=None):
        with contextlib.suppress(ValueError, OSError):  # Another thread saw the end first, and closed the pipe.
            select.select([self._news], [], [], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class _Parent:
    """The process that the others are forked from. Each is given `socket` too, so that it can ask for more."""

    shared = None

    def __init__(self, socket):
        self.settings = _read_at_start(os.environ) - {("PYTHONPATH", os.environ.get("PYTHONPATH"))}
        self._socket = socket

    def fork(self, request, streams):
        news, theirs = os.pipe()
        socket.send_fds(self._socket, [json.dumps(request).encode()], [*streams, self._socket.fileno(), theirs])
        os.close(theirs)
        return Forked(os.fdopen(news, "rb", buffering=0))


def _parent():
    if _Parent.shared is None:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            env = {**os.environ, "PYTHONPATH": str(ROOT)}
            process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=env)
        atexit.register(lambda: (process.kill(), process.wait()))
        _Parent.shared = _Parent(ours)
    return _Parent.shared


def _serve():
    """Forks for each request. Returns only in a child, with what that child is to run."""
    gc.disable()
    for module in _MODULES:
        importlib.import_module(module)
    gc.freeze()
    tests, pipes = socket.socket(fileno=os.dup(0)), {}

    def tell(pipe, number):
        with contextlib.suppress(BrokenPipeError):
            os.write(pipe, b"%d\n" % number)

    def reap(*_):
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                tell(pipe := pipes.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
                os.close(pipe)

    signal.signal(signal.SIGCHLD, reap)
    while (received := socket.recv_fds(tests, _REQUEST_BYTES, 5))[0]:
        *streams, asking, pipe = received[1]
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until we know whose pipe this is.
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            os.set_inheritable(asking, False)
            _Parent.shared = _Parent(socket.socket(fileno=asking))
            streams += [tests.detach(), pipe, *pipes.values()]
        else:
            pipes[pid] = pipe
            tell(pipe, pid)
            os.close(asking)
        for descriptor in streams:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        if pid == 0:
            return json.loads(received[0])
    sys.exit()


def _run(arguments, cwd, env, group):
    """Does what the interpreter does with these arguments."""
    if group:
        os.setpgid(0, group)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    gc.enable()
    importlib.invalidate_caches()
    # The old objects remember what kind of file each stream was.
    sys.stdin, sys.stdout, sys.stderr = map(_reopened, (sys.__stdin__, sys.__stdout__, sys.__stderr__))
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            _run_as_main(code, "<string>")
        case [script, *_]:
            sys.argv, path = arguments, Path(script).absolute()
            _run_as_main(path.read_bytes(), str(path), __file__=str(path))


def _reopened(stream):
    is_unbuffered = stream.write_through and stream.mode == "w"
    raw = os.fdopen(stream.fileno(), f"{stream.mode}b", buffering=0 if is_unbuffered else -1, closefd=False)
    options = {"line_buffering": raw.isatty() or stream is sys.__stderr__, "write_through": stream.write_through}
    return io.TextIOWrapper(raw, stream.encoding, stream.errors, **options)


def _run_as_main(code, filename, **names):
    main = sys.modules["__main__"] = type(sys)("__main__")
    vars(main).update(names)
    exec(compile(code, filename, "exec"), vars(main))


if __name__ == "__main__":
    request = _serve()
    with fork_servers():
        _run(**request)
