"""One attempt at a model call, over HTTP.

A general HTTP client costs more CPU than all the rest of a worker's step, so this keeps its own lines.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress

from teambus_worker.models.dial import Dialler
from teambus_worker.models.endpoint import Endpoint
from teambus_worker.models.events import EventReader
from teambus_worker.models.failures import CHECK_URL, Failed, Transient, Unreachable, refusal
from teambus_worker.models.gate import gate_of
from teambus_worker.models.line import HungUp, Line, NotHttp
from teambus_worker.models.reply import Reply

_LINGER_SECONDS = 0.25
# llama.cpp and vLLM hang up after 5 idle seconds, and a request sent just then would be lost.
_IDLE_SECONDS = 4
_MAX_ERROR_BYTES = 64 * 1024


class Connection:
    """A pool of lines to one endpoint. It belongs to the event loop that made it."""

    def __init__(self, endpoint: Endpoint, timeout: float, max_concurrency: int | None) -> None:
        self.endpoint = endpoint
        self.users = 0
        self.has_answered = False
        self._timeout = timeout
        self._limit = max_concurrency
        self._dialler = Dialler(endpoint.url, endpoint.headers)
        self._idle: deque[tuple[Line, float]] = deque()
        """Each with the time at which it is too old, soonest first."""
        self._sweep: asyncio.TimerHandle | None = None
        self._gate = gate_of(endpoint.shown)
        if self._limit:
            self._gate.add_limit(self._limit)

    def close(self) -> None:
        if self._limit:
            self._gate.remove_limit(self._limit)
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop()[0].close()

    async def post(self, body: bytes, reply: Reply) -> None:
        """Fills in `reply` to its end, or raises `Failed`. Cancelling this closes the stream."""
        request, line = self._dialler.request(body), None
        try:
            async with self._gate:
                if line := self._kept_line():
                    try:
                        await line.ask(request, self._timeout)
                    except HungUp:  # llama.cpp hangs up after each stream without saying so.
                        line = None
                if line is None:
                    line = await self._dialler.dial(self._timeout)
                    await line.ask(request, self._timeout)
                self.has_answered = True
                # Redirects too: one would take the prompt, and any key, to a host that nobody named.
                if line.status != 200:
                    raise await self._refusal(line)
                await self._read_reply(line, reply)
        except (NotHttp, OSError) as error:
            if not reply.finish_reason:  # After that, only the token counts can be missing.
                raise self._explained(error) from None
        finally:
            if line:
                self._put_back(line)

    async def _read_reply(self, line: Line, reply: Reply) -> None:
        events = EventReader(reply)
        while not events.done and (data := await line.read(self._timeout)):
            events.feed(data)
            reply.show()
        events.close()
        if not line.ended:
            # A line can be used again only once it is read to its end, which some servers never send.
            with suppress(NotHttp, OSError):
                await line.read(_LINGER_SECONDS)

    async def _refusal(self, line: Line) -> Failed:
        body = b""
        with suppress(NotHttp, OSError):
            while len(body) < _MAX_ERROR_BYTES and (data := await line.read(self._timeout)):
                body += data
        headers = {"Location": line.header(b"location"), "Retry-After": line.header(b"retry-after")}
        return refusal(line.status, body, headers)

    def _explained(self, error: Exception) -> Failed:
        if isinstance(error, NotHttp):
            return Failed("it does not speak HTTP", CHECK_URL)
        if isinstance(error, TimeoutError):
            return Transient(f"nothing came for {self._timeout:g} s", "If it is that slow, raise its timeout.")
        kind = Transient if self.has_answered else Unreachable
        return kind("the connection was lost before the reply was whole")

    def _kept_line(self) -> Line | None:
        while self._idle:
            line, too_old = self._idle.pop()
            if line.reusable and time.monotonic() < too_old:
                return line
            line.close()
        return None

    def _put_back(self, line: Line) -> None:
        if not line.reusable:
            return line.close()
        self._idle.append((line, time.monotonic() + _IDLE_SECONDS))
        if not self._sweep:
            self._close_old_lines()
        return None

    def _close_old_lines(self) -> None:
        while self._idle and self._idle[0][1] < time.monotonic():
            self._idle.popleft()[0].close()
        self._sweep = (
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_old_lines) if self._idle else None
        )
