"""Child processes that end with us, and their CPU time and memory as Linux reports them."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from benchmarks.speed.job import Failed

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "bench"
PATIENCE = 120

# Nothing else is passed on, so no key, proxy or teambus setting of the user's reaches what is measured.
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")
_INTERRUPTS = {signal.SIGINT, signal.SIGTERM}
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class Child:
    """Its stderr goes to a file in its folder. The kernel kills it when we end, however that happens."""

    def __init__(self, name: str, command: Sequence[object], folder: Path, env: Mapping[str, str]) -> None:
        self.name, self.log = name, folder / f"{name}.log"
        inherited = {variable: os.environ[variable] for variable in _INHERITED if variable in os.environ}
        with self.log.open("wb") as log, _interrupts_deferred():
            self._process = subprocess.Popen(
                [str(part) for part in command],
                cwd=folder,
                env={**inherited, "PYTHONPATH": str(ROOT), **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                process_group=0,
                preexec_fn=_prepare_child,
            )
        self.pid = self._process.pid
        self._unread = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for its own children too, which would otherwise write into a folder that is being removed."""
        family = self.family() if self._process.poll() is None else []
        with self._process:
            self._process.kill()
        wait_until(lambda: not any(map(is_running, family)), f"the children of {self.name} to end")

    def write_line(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # The next read says why.
            self._process.stdin.write(f"{line}\n".encode())

    def read_line(self, patience: float = PATIENCE) -> str:
        while b"\n" not in self._unread:
            if not select.select([self._process.stdout], [], [], patience)[0]:
                raise self._failure(f"said nothing for {patience:.0f} s")
            if not (data := self._process.stdout.read(1 << 16)):
                raise self._failure("ended early")
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        wait_until(lambda: condition() or self._process.poll() is not None, f"{self.name} to {what}")
        if self._process.returncode is not None:
            raise self._failure(f"did not {what}")

    def wait_for_log(self, text: str) -> None:
        self.wait_for(lambda: text in self.log.read_text(errors="replace"), f"log {text!r}")

    def wait_for_exit(self) -> None:
        """`Popen.wait` with a timeout polls, too coarsely to time a short command by."""
        with os.fdopen(os.pidfd_open(self.pid)) as exited:
            if not select.select([exited], [], [], PATIENCE)[0]:
                raise self._failure("did not end")
        if status := self._process.wait():
            raise self._failure(f"ended with status {status}")

    def family(self) -> list[int]:
        """Its id, and those of all its descendants."""
        if self._process.poll() is not None:
            raise self._failure("has died")
        ids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdecimal()]
        parents = {pid: int(status[1]) for pid in ids if (status := _status(pid))}
        family = [self.pid]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
        return family

    def _failure(self, what: str) -> Failed:
        last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-25:])
        return Failed(f"{self.name} {what}. Its log ends:\n{last_words.replace(f'{ROOT}/', '')}")


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Python discards a KeyboardInterrupt that is raised in its hooks around a fork."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)


def _prepare_child() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _INTERRUPTS)


def cpu_seconds(pid: int) -> float:
    """All the process's threads, user and system, to the nanosecond. /proc counts only in ticks of 10 ms."""
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failed(f"Process {pid} ended while it was being measured.")
    return time.clock_gettime(clock.value)


def cpu_seconds_of_ended_children(pid: int) -> float:
    return sum(map(int, _status(pid)[13:15])) / os.sysconf("SC_CLK_TCK")


def resident_mb(pids: Iterable[int]) -> float:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def command_line(pid: int) -> list[str]:
    """Empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").split("\0")
    except OSError:
        return []


def is_running(pid: int) -> bool:
    return bool(status := _status(pid)) and status[0] != "Z"


def _status(pid: int) -> list[str]:
    """The state, the parent's id and so on. Empty if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []


def wait_until(condition: Callable[[], object], what: str, patience: float = PATIENCE, pause: float = 0.02) -> None:
    give_up = time.monotonic() + patience
    while not condition():
        if time.monotonic() > give_up:
            raise Failed(f"Gave up waiting for {what}.")
        time.sleep(pause)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
