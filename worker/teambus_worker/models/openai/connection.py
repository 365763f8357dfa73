"""One attempt at a chat completion, over aiohttp."""

import asyncio
import math
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace

import aiohttp
import anyio

from teambus_protocol.schema.attachments import attachments_in
from teambus_worker.models import failures
from teambus_worker.models.base import Completion, ModelRequest, TextSink
from teambus_worker.models.batches import SLACK_SECONDS, next_batch
from teambus_worker.models.endpoint import CHAT_PATH, Endpoint
from teambus_worker.models.failures import CHECK_PROXY, CHECK_URL, BadRequest, Failed, Transient, Unreachable
from teambus_worker.models.history import Group
from teambus_worker.models.lenient_json import encode
from teambus_worker.models.openai.dialect import Dialect
from teambus_worker.models.openai.events import EventReader
from teambus_worker.models.openai.prompt import chat_file
from teambus_worker.models.openai.reply import ReplyBuilder

_LINGER_SECONDS = 0.25
# llama.cpp and vLLM hang up after 5 idle seconds, and a request sent just then would be lost.
_IDLE_SECONDS = 4
_PIECE_BYTES = 2**19
_MAX_ERROR_BYTES = 64 * 1024


class Connection:
    def __init__(self, endpoint: Endpoint, dialect: Dialect, timeout: float) -> None:
        self._endpoint, self._dialect, self._timeout = endpoint, dialect, timeout
        self._url = endpoint.shown + CHAT_PATH + (endpoint.query and f"?{endpoint.query}")
        self._headers = {"content-type": "application/json", "user-agent": "teambus"}
        self._headers |= ({"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}) | endpoint.headers
        self._has_answered = False
        reuse = aiohttp.TraceConfig()
        reuse.on_connection_reuseconn.append(_note_reuse)
        # Certificates take 30 ms to load, so only a URL that needs them does.
        tls = ssl.create_default_context() if "https:" in f"{endpoint.shown} {endpoint.proxy}" else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=timeout, sock_connect=failures.CONNECT_SECONDS, sock_read=timeout),
            trace_configs=[reuse],
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: ModelRequest, history: list[Group], text: TextSink) -> Completion:
        """Asks, and asks again in another way for as long as a refusal shows what the server wants."""
        files = {each: chat_file(await request.read(each)) for each in attachments_in(chain(*history))}
        body, refused = self._dialect.body(request, history, files), []
        while True:
            reply = ReplyBuilder(request, text)
            try:
                await self._post(encode(body), reply)
                return reply.completion(self._dialect.model)
            except Failed as failure:
                reply.retract()
                failure.bill = reply.bill()
                if not isinstance(failure, BadRequest):
                    raise
                self._dialect.learn(body, failure.details)
                refused.append(body)
                if (body := self._dialect.body(request, history, files)) in refused:
                    raise

    async def _post(self, body: bytes, reply: ReplyBuilder) -> None:
        """Fills in `reply` to its end, or raises `Failed`. Cancelling this closes the stream."""
        try:
            async with await self._response(body) as response:
                self._has_answered = True
                if response.status != 200:
                    raise await _refusal(response)
                await _read_reply(response, reply)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if not reply.finish_reason:  # After that, only the token counts can be missing.
                raise self._explained(error) from None

    async def _response(self, body: bytes) -> aiohttp.ClientResponse:
        while True:
            attempt = {"reused": False}
            try:
                return await self._session.post(
                    self._url,
                    # A session's own headers would be sent to the proxy too.
                    headers=self._headers | {"content-length": str(len(body))},
                    data=body if len(body) <= _PIECE_BYTES else _in_pieces(body),
                    proxy=self._endpoint.proxy,
                    allow_redirects=False,  # One would take the prompt, and any key, to a host that nobody named.
                    trace_request_ctx=attempt,
                )
            except (
                aiohttp.ServerDisconnectedError,
                aiohttp.ClientOSError,
                aiohttp.ClientConnectionResetError,
            ) as error:
                # llama.cpp hangs up after each stream without saying so. That is no failure of the next request.
                if not attempt["reused"] or isinstance(error, aiohttp.ClientConnectorError):
                    raise

    def _explained(self, error: Exception) -> Failed:
        unreachable = CHECK_PROXY if self._endpoint.proxy else CHECK_URL
        match error:
            case aiohttp.ClientSSLError():
                return Failed(f"TLS failed ({error.__cause__})", failures.CHECK_TLS)
            case aiohttp.ClientHttpProxyError():
                return Failed(f"the proxy answered HTTP {error.status}", CHECK_PROXY)
            case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
                return Unreachable(f"the host {error.host} is unknown", unreachable)
            case aiohttp.ClientConnectorError():
                why = os.strerror(error.errno).lower() if error.errno else "no connection"
                return Unreachable(f"{why} at {error.host}:{error.port}", unreachable)
            case aiohttp.ConnectionTimeoutError():
                return Unreachable("connecting timed out", unreachable)
            case TimeoutError():
                return failures.silence(self._timeout)
            case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
                return Failed("it does not speak HTTP", CHECK_URL)
            case aiohttp.ClientPayloadError():
                return Transient(failures.STOPPED_EARLY)
        kind = Transient if self._has_answered else Unreachable
        return kind("the connection was lost before the reply was whole")


async def _in_pieces(body: bytes) -> AsyncIterator[bytes]:
    """aiohttp copies what it is given, and a body with attachments may be 27 MB."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield body[start : start + _PIECE_BYTES]


async def _note_reuse(_session: aiohttp.ClientSession, trace: SimpleNamespace, _params: object) -> None:
    trace.trace_request_ctx["reused"] = True


async def _read_reply(response: aiohttp.ClientResponse, reply: ReplyBuilder) -> None:
    events, first_at = EventReader(reply), math.inf
    while not events.done and (data := await response.content.readany()):
        events.feed(data)
        reply.show()
        if reply.has_text and not events.done:
            first_at = min(first_at, now := time.monotonic())
            # No pause is longer than the text has taken so far, so that a quick reply is not held up by much.
            if (pause := min(now - first_at, next_batch() - now)) > SLACK_SECONDS:
                await _let_chunks_gather(response, pause)
    events.close()
    if not response.content.is_eof():
        # A connection can be used again only once it is read to its end, which some servers never send.
        with anyio.move_on_after(_LINGER_SECONDS), suppress(aiohttp.ClientError):
            await response.content.readany()


async def _let_chunks_gather(response: aiohttp.ClientResponse, seconds: float) -> None:
    """They wait in the kernel, and so do not wake the process one by one."""
    if response.connection and (transport := response.connection.transport):
        transport.pause_reading()
        try:
            await asyncio.sleep(seconds)
        finally:
            if not transport.is_closing():
                transport.resume_reading()


async def _refusal(response: aiohttp.ClientResponse) -> Failed:
    body = b""
    with suppress(aiohttp.ClientError, OSError):
        while len(body) < _MAX_ERROR_BYTES and (data := await response.content.readany()):
            body += data
    return failures.refusal(response.status, body, response.headers)
