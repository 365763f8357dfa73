"""A response of server-sent events."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from teambus.web.bodies import Problem

HEARTBEAT_SECONDS = 5.0


class EventStream:
    def __init__(self, request: web.Request) -> None:
        self._request = request
        self.response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """The status has gone out by now, so an error in the block becomes the stream's last event."""
        with contextlib.suppress(ConnectionError):
            await self.response.prepare(self._request)
            beating = asyncio.create_task(self._beat())
            try:
                yield
            except ConnectionError:
                raise
            except Exception as error:
                await self.send(Problem.of(error).body())
            finally:
                beating.cancel()

    async def send(self, *values: object) -> None:
        await self.response.write(b"".join(b"data: %b\n\n" % msgspec.json.encode(value) for value in values))

    async def _beat(self) -> None:
        """Comments keep proxies and read timeouts from ending a stream that has nothing to say yet."""
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await self.response.write(b": waiting\n\n")
