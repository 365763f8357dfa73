"""One attempt at a model call, over HTTP. Importing this imports aiohttp."""

import asyncio
import os
import re
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from teambus_worker.models.endpoint import Endpoint
from teambus_worker.models.events import EventReader
from teambus_worker.models.failures import Failed, Transient, Unreachable, refusal
from teambus_worker.models.gate import gate_of
from teambus_worker.models.reply import Reply

_CONNECT_SECONDS = 4
_LINGER_SECONDS = 0.25
# llama.cpp and vLLM hang up after 5 idle seconds, and a request sent just then would be lost.
_IDLE_SECONDS = 4
_MAX_ERROR_BYTES = 64 * 1024
_CHECK_URL = "Check that the server is running, and that base_url or OPENAI_BASE_URL names it."


class Connection:
    """A pool of connections to one endpoint. It belongs to the event loop that made it."""

    def __init__(self, endpoint: Endpoint, timeout: float, max_concurrency: int | None) -> None:
        self.endpoint = endpoint
        self.users = 0
        self.has_answered = False
        self._timeout = timeout
        self._limit = max_concurrency
        self._proxy = _proxy_for(endpoint.url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=timeout, sock_connect=_CONNECT_SECONDS, sock_read=timeout),
        )
        self._gate = gate_of(endpoint.shown)
        if self._limit:
            self._gate.add_limit(self._limit)

    async def close(self) -> None:
        if self._limit:
            self._gate.remove_limit(self._limit)
        await self._session.close()

    async def post(self, body: bytes, reply: Reply) -> None:
        """Fills in `reply` to its end, or raises `Failed`. Cancelling this closes the stream."""
        try:
            async with self._gate, await self._send(body) as answer:
                self.has_answered = True
                if answer.status != 200:
                    raise refusal(answer.status, await _read_error(answer.content), answer.headers)
                await _read_reply(answer.content, reply)
        except (aiohttp.ClientError, OSError) as error:
            if not reply.finish_reason:  # After that, only the token counts can be missing.
                raise self._explained(error) from None

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        url, headers = self.endpoint.url, self.endpoint.headers
        # A redirect would take the prompt, and any key in a header of its own, to a host that nobody named.
        send = partial(self._session.post, url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False)
        try:
            return await send()
        except (aiohttp.ClientOSError, aiohttp.ClientConnectionResetError, aiohttp.ServerDisconnectedError) as error:
            if not self.has_answered or isinstance(error, aiohttp.ClientConnectorError):
                raise
        # llama.cpp hangs up after each stream without saying so, and a call that follows at once finds a dead line.
        return await send()

    def _explained(self, error: Exception) -> Failed:
        match error:
            case aiohttp.ClientSSLError():
                remedy = "Check http:// against https://; for a private authority, set SSL_CERT_FILE."
                return Failed(f"TLS failed ({error.os_error})", remedy)
            case aiohttp.ClientConnectorDNSError():
                return Unreachable(f"the host {error.host} is unknown", _CHECK_URL)
            case aiohttp.ClientConnectorError():
                reason = os.strerror(error.errno).lower() if error.errno else "no connection"
                return Unreachable(f"{reason} at {error.host}:{error.port}", _CHECK_URL)
            case aiohttp.ConnectionTimeoutError():
                return Unreachable("connecting timed out", _CHECK_URL)
            case TimeoutError():
                return Transient(f"nothing came for {self._timeout:g} s", "If it is that slow, raise its timeout.")
            case aiohttp.ClientHttpProxyError():
                return Failed(f"the proxy answered HTTP {error.status}", "Check HTTPS_PROXY and NO_PROXY.")
            case aiohttp.ClientResponseError() | aiohttp.InvalidURL():
                return Failed("it does not speak HTTP", _CHECK_URL)
        kind = Transient if self.has_answered else Unreachable
        return kind("the connection was lost before the reply was whole")


async def _read_reply(content: aiohttp.StreamReader, reply: Reply) -> None:
    events = EventReader(reply)
    while not events.done and (data := await content.readany()):
        events.feed(data)
        reply.show()
    events.close()
    if not content.at_eof():
        # A connection can be used again only once it is read to its end, which some servers never send.
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await content.readany()


async def _read_error(content: aiohttp.StreamReader) -> bytes:
    body = b""
    with suppress(TimeoutError, aiohttp.ClientError):
        while len(body) < _MAX_ERROR_BYTES and (data := await content.readany()):
            body += data
    return body


def _proxy_for(url: str) -> str | None:
    """Looked up once: aiohttp's `trust_env` does it in a thread for every request, and reads .netrc too."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if re.fullmatch(r"localhost|127(\.\d+){3}|::1", host) or proxy_bypass(host):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
