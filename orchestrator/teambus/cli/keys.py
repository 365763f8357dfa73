"""Waiting for a task's next event, or for the user to begin typing, whichever comes first."""

import asyncio
import contextlib
import sys
import termios
import tty
from collections.abc import AsyncGenerator, Iterator

import anyio

from teambus.local.background import Bridge
from teambus_protocol.schema.errors import TaskError
from teambus_protocol.schema.events import Event


class EventsOrKeys:
    """The events are read in the background thread, and go on being read while the user types."""

    def __init__(self, events: AsyncGenerator[Event, None]) -> None:
        self._events = events
        self._unread = asyncio.Queue[Event | Exception]()
        self._reading: asyncio.Task[None] | None = None

    def next(self) -> Event | None:
        """Returns None if a key was pressed, and leaves that to be read. Input that is piped in waits its turn."""
        with _keys_seen_at_once() if sys.stdin.isatty() else contextlib.nullcontext():
            found = Bridge().run_blocking(self._next())
        if isinstance(found, Exception):
            raise found
        return found

    def close(self) -> None:
        if self._reading:
            self._reading.get_loop().call_soon_threadsafe(self._reading.cancel)

    async def _next(self) -> Event | Exception | None:
        self._reading = self._reading or asyncio.create_task(self._read())

        async def until_a_key() -> None:
            await anyio.wait_readable(sys.stdin.fileno())
            waiting.cancel_scope.cancel()

        found = None
        async with anyio.create_task_group() as waiting:
            if sys.stdin.isatty():
                waiting.start_soon(until_a_key)
            found = await self._unread.get()
            waiting.cancel_scope.cancel()
        return found

    async def _read(self) -> None:
        try:
            async with contextlib.aclosing(self._events):
                async for event in self._events:
                    self._unread.put_nowait(event)
        except TaskError:
            pass  # It follows the event that has the result.
        except Exception as error:
            self._unread.put_nowait(error)


@contextlib.contextmanager
def _keys_seen_at_once() -> Iterator[None]:
    """A terminal otherwise holds them back until Enter, and echoes them into the view that is being redrawn."""
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
