"""One HTTP/1.1 connection, which carries one exchange at a time. llhttp does the parsing."""

import asyncio
import zlib
from typing import cast

import httptools

_MAX_BYTES_WITHOUT_BODY = 1024 * 1024


class NotHttp(Exception):
    pass


class HungUp(ConnectionError):
    """The connection ended before a response began."""


class Line(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.status = 0
        self.ended = False
        """The response has come in full."""
        self.reusable = False
        self._loop = asyncio.get_running_loop()
        self._headers: dict[bytes, bytes] = {}
        self._inflater: zlib._Decompress | None = None
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._bytes_without_body = 0
        self._fault: Exception | None = None
        self._woken: asyncio.Future[None] | None = None
        self._parser = httptools.HttpResponseParser(self)
        # As forgiving as browsers are. The risks that the name refers to are a proxy's.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    async def ask(self, request: bytes, timeout: float) -> None:
        """Sends a request, and returns when the response's status and headers are here."""
        self.status, self.ended, self.reusable, self._inflater = 0, False, False, None
        self._headers.clear()
        self._body.clear()
        if not self._fault and not self.transport.is_closing():
            self.transport.write(request)
        while not self.status:
            await self._more(timeout)

    async def read(self, timeout: float) -> bytes:
        """What has come of the body since the last read. Empty at its end, or if the connection ended first."""
        while True:
            data = b"".join(self._body)
            self._body.clear()
            if self._inflater:
                try:
                    data = self._inflater.decompress(data)
                except zlib.error:
                    raise NotHttp from None
            if data or self.ended:
                return data
            await self._more(timeout)

    def header(self, name: bytes) -> str:
        return self._headers.get(name, b"").decode(errors="replace")

    def close(self) -> None:
        self.reusable = False
        self.transport.abort()

    async def _more(self, timeout: float) -> None:
        if self._fault:
            raise self._fault
        self._woken = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._time_out, self._woken)
        try:
            await self._woken
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    def _time_out(self, woken: "asyncio.Future[None]") -> None:
        if not woken.done():
            self._fail(TimeoutError())

    def _fail(self, fault: Exception) -> None:
        self._fault, self.reusable = self._fault or fault, False
        self._wake()

    # The rest is called by the event loop and by the parser.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._fail(NotHttp())
        self._bytes_without_body = 0 if self._body else self._bytes_without_body + len(data)
        if self._bytes_without_body > _MAX_BYTES_WITHOUT_BODY:
            return self._fail(NotHttp())
        return self._wake()

    def connection_lost(self, _error: Exception | None) -> None:
        # Some bodies end only this way, and whoever reads one can tell from its content whether it is whole.
        self.ended = self.ended or bool(self.status and not self._fault)
        self._fail(HungUp())

    def on_message_begin(self) -> None:
        if self.ended:
            raise NotHttp  # Nobody asked for this one, and it must not pass for the answer to the next request.

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status
            if self._headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate"):
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)

    def on_message_complete(self) -> None:
        if self.status:
            self.ended = True
            # A server may answer before it has read all of a request, and would take the rest for another.
            self.reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
