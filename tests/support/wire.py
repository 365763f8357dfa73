"""A proxy before each NATS node on loopback, so that one process's connections can be cut."""

import asyncio
import contextlib


class Wire:
    def __init__(self):
        self._listeners, self._open = [], set()
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def lay(self, nodes):
        for node in nodes:
            self._listeners.append(
                await asyncio.start_server(lambda *ends, node=node: self._carry(node.port, *ends), "127.0.0.1", 0)
            )
        return ",".join(f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}" for listener in self._listeners)

    async def cut(self, seconds, *, silently):
        """Either the connections are reset, or their bytes hang in the air and arrive late."""
        self._flowing.clear()
        for writer in [] if silently else list(self._open):
            writer.transport.abort()
        await asyncio.sleep(seconds)
        self._flowing.set()

    def close(self):
        for end in (*self._listeners, *self._open):
            end.close()

    async def _carry(self, port, reader, writer):
        async def pump(source, sink):
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(1 << 16):
                    await self._flowing.wait()
                    sink.write(data)

        ends = {writer}
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            self._open |= (ends := {writer, far_writer})
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        self._open -= ends
