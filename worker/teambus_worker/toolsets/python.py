"""Tools that run Python, in one interpreter for each session."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import anyio

from teambus_protocol.schema.limits import check_count, check_seconds
from teambus_worker.tools.base import Tool, ToolContext, ToolOptions
from teambus_worker.tools.options import tool
from teambus_worker.tools.toolset import ToolSet, check_folder
from teambus_worker.toolsets.interpreter import Interpreter

_FENCED = re.compile(r"\s*```\w*[ \t]*\r?\n(.*)```\s*", re.DOTALL)
_RESTARTED = "[Python was restarted. Your earlier variables and imports are gone.]\n"
_MOVED = "[The last code ran in another Python process. Its variables are gone, and older ones may be out of date.]\n"


@dataclass
class _Seat:
    """A session's place in this worker."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    interpreter: Interpreter | None = None
    callers: int = 0
    last_used: float = 0


class PythonInterpreterToolSet(ToolSet):
    """Runs a model's Python with this user's rights. It is not a security sandbox.

    Args:
        path: The working directory. The current one by default.
        timeout: Seconds that one call may run.
        memory_mb: Memory that one interpreter may allocate.
        idle_timeout: Seconds after which an unused interpreter is stopped.
        max_interpreters: Interpreters in one worker. The longest unused one makes room for a new session.
        env: Variables to add to the few harmless ones that the interpreter inherits.
    """

    def __init__(
        self,
        name: str = "python",
        path: str | PathLike[str] | None = None,
        *,
        timeout: float = 60,
        memory_mb: int = 2048,
        idle_timeout: float = 900,
        max_interpreters: int = 32,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(name)
        check_folder(type(self).__name__, name, path)
        check_seconds("timeout", timeout)
        check_seconds("idle_timeout", idle_timeout)
        check_count("memory_mb", memory_mb, 32)
        check_count("max_interpreters", max_interpreters)
        self._folder = Path(path or ".").expanduser().absolute()
        self._timeout = timeout
        self._memory_bytes = memory_mb * 1024 * 1024
        self._idle_timeout = idle_timeout
        self._max_interpreters = max_interpreters
        self._env = dict(env or {})
        self._opens = 0  # Agents that run in one process may share this object.

    async def open(self) -> None:
        self._opens += 1
        if self._opens > 1:
            return
        self._seats: dict[str, _Seat] = {}
        self._running = anyio.Semaphore(self._max_interpreters)
        # Not a task group: that would have to be left in the reverse order of every other toolset's.
        self._closing = anyio.Event()
        self._reaper = asyncio.create_task(self._reap())

    async def close(self) -> None:
        self._opens -= 1
        if self._opens:
            return
        self._closing.set()
        with anyio.CancelScope(shield=True):
            await self._reaper
            await self._release(list(self._seats))
        del self._seats, self._running, self._closing, self._reaper  # So that the toolset can be copied again.

    def tools(self) -> list[Tool]:
        # The interpreter's own limit must strike first, even after a wait for a free interpreter.
        timeout = self._timeout + ToolOptions.timeout
        return [
            replace(t, options=replace(t.options, timeout=timeout)) if t.spec.name == "run_python" else t
            for t in super().tools()
        ]

    @tool
    async def run_python(self, code: str, ctx: ToolContext) -> str:
        """Run Python code. Returns what it prints and the value of its last line. Variables are kept between calls."""
        if fenced := _FENCED.fullmatch(code):
            code = fenced[1]
        seat = self._seats.setdefault(ctx.session_key, _Seat())
        seat.callers += 1
        try:
            async with seat.lock, self._running:
                return await self._run(seat, code, ctx)
        finally:
            seat.callers -= 1
            seat.last_used = anyio.current_time()

    async def _run(self, seat: _Seat, code: str, ctx: ToolContext) -> str:
        # Only the session outlives this worker, so it is the session that remembers where its variables were.
        key = f"python_interpreter:{self.name}"
        previous = ctx.context.get(key)
        if seat.interpreter and seat.interpreter.alive:
            note = _MOVED if previous and previous != seat.interpreter.id else ""
        else:
            note = _RESTARTED if previous else ""
            with anyio.CancelScope(shield=True):  # A process that no seat holds would never be stopped.
                await self._start(seat)
        assert seat.interpreter
        output = await seat.interpreter.run(code, self._timeout)
        if seat.interpreter.alive:
            ctx.context[key] = seat.interpreter.id
        else:
            ctx.context.pop(key, None)  # The output has told the model already.
        # Faults in the code are returned too, not raised, so that the change to the context is stored.
        return note + output

    async def _start(self, seat: _Seat) -> None:
        if seat.interpreter:
            await seat.interpreter.stop()
        idle = sorted((other.last_used, key) for key, other in self._seats.items() if not other.callers)
        excess = max(0, len(self._seats) - self._max_interpreters)
        await self._release([key for _, key in idle[:excess]])
        self._folder.mkdir(parents=True, exist_ok=True)
        seat.interpreter = await Interpreter.start(self._folder, self._memory_bytes, self._env)

    async def _reap(self) -> None:
        while not self._closing.is_set():
            with anyio.move_on_after(self._idle_timeout / 4):
                await self._closing.wait()
            oldest = anyio.current_time() - self._idle_timeout
            await self._release([key for key, s in self._seats.items() if not s.callers and s.last_used < oldest])

    async def _release(self, keys: list[str]) -> None:
        seats = [self._seats.pop(key) for key in keys]
        await anyio.gather(*(seat.interpreter.stop() for seat in seats if seat.interpreter))


class PythonTools(PythonInterpreterToolSet):
    """`PythonInterpreterToolSet` under a shorter name."""
