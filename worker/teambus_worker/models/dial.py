"""Reaching an HTTP server: its name, any proxy on the way, and TLS."""

import asyncio
import base64
import math
import os
import re
import socket
import ssl
import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

import aiohappyeyeballs

from teambus_worker.models.failures import CHECK_URL, Failed, Unreachable
from teambus_worker.models.line import Line

_CONNECT_SECONDS = 4
_NEXT_ADDRESS_SECONDS = 0.25
_LOOKUP_LASTS_SECONDS = 10
_CHECK_PROXY = "Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
_LEGAL_IN_A_URL = "!$%&'()*+,/:;=?@"


class Host(NamedTuple):
    name: str
    port: int
    secure: bool

    @classmethod
    def of(cls, url: SplitResult) -> "Host":
        secure = url.scheme == "https"
        return cls((url.hostname or "").encode("idna").decode(), url.port or (443 if secure else 80), secure)

    def __str__(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"


class Dialler:
    """Opens lines to one URL, and knows how a request on them must begin."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._server = Host.of(parts)
        self._proxy = _proxy_for(parts)
        self._lookup: asyncio.Task[list[Any]] | None = None
        self._looked_up = -math.inf

        host = str(self._server).removesuffix(":443" if self._server.secure else ":80")
        target = quote(parts.path + (parts.query and f"?{parts.query}"), _LEGAL_IN_A_URL)
        fields = {"host": host, "accept": "*/*", "accept-encoding": "identity", **headers}
        fields = {name: value for name, value in fields.items() if name not in ("content-length", "transfer-encoding")}
        if self._proxy is not None and not self._server.secure:
            target, fields = f"http://{host}{target}", fields | _login_to(self._proxy)
        self._head = _head(f"POST {target}", fields)

    def request(self, body: bytes) -> bytes:
        return b"%bcontent-length: %d\r\n\r\n%b" % (self._head, len(body), body)

    async def dial(self, timeout: float) -> Line:
        first = self._server if self._proxy is None else _host_of_proxy(self._proxy)
        try:
            async with asyncio.timeout(timeout):
                addresses = await self._addresses(first)
                line = await self._connect(first, addresses)
                if self._proxy is not None and self._server.secure:
                    return await self._tunnel(line, self._proxy, timeout)
                return line
        except ssl.SSLError as error:
            remedy = "Check http:// against https://; for a private authority, set SSL_CERT_FILE."
            raise Failed(f"TLS failed ({error})", remedy) from None
        except OSError as error:
            raise Unreachable(_why(error, first), CHECK_URL if self._proxy is None else _CHECK_PROXY) from None

    async def _addresses(self, host: Host) -> list[Any]:
        """A burst of calls shares one lookup."""
        if self._lookup is None or (self._lookup.done() and not self._lookup_holds(self._lookup)):
            find = asyncio.get_running_loop().getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
            self._lookup, self._looked_up = asyncio.create_task(find), time.monotonic()
        return await asyncio.shield(self._lookup)

    def _lookup_holds(self, lookup: "asyncio.Task[list[Any]]") -> bool:
        recent = time.monotonic() - self._looked_up < _LOOKUP_LASTS_SECONDS
        return not lookup.cancelled() and not lookup.exception() and recent

    async def _connect(self, host: Host, addresses: list[Any]) -> Line:
        async with asyncio.timeout(_CONNECT_SECONDS):
            connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
            tls, name = (self._tls, host.name.rstrip(".")) if host.secure else (None, None)
            loop = asyncio.get_running_loop()
            _, line = await loop.create_connection(Line, sock=connected, ssl=tls, server_hostname=name)
        return line

    async def _tunnel(self, outer: Line, proxy: SplitResult, timeout: float) -> Line:
        try:
            request = _head(f"CONNECT {self._server}", {"host": str(self._server)} | _login_to(proxy))
            await outer.ask(request + b"\r\n", timeout)
            if outer.status != 200:
                raise Failed(f"the proxy answered HTTP {outer.status}", _CHECK_PROXY)
            line, name = Line(), self._server.name.rstrip(".")
            tunnel = await asyncio.get_running_loop().start_tls(outer.transport, line, self._tls, server_hostname=name)
            if tunnel is None:
                raise ConnectionResetError
        except BaseException:
            outer.close()
            raise
        line.connection_made(tunnel)
        return line

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.set_alpn_protocols(["http/1.1"])
        return context


def _head(request: str, fields: Mapping[str, str]) -> bytes:
    return "".join([f"{request} HTTP/1.1\r\n", *(f"{name}: {value}\r\n" for name, value in fields.items())]).encode()


def _proxy_for(url: SplitResult) -> SplitResult | None:
    if re.fullmatch(r"localhost|127(\.\d+){3}|::1", url.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    if not (proxy := getproxies().get(url.scheme)) or proxy_bypass(url.hostname or ""):
        return None
    try:
        return urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        return urlsplit("")  # The first call reports it, and a fallback model may then answer.


def _host_of_proxy(proxy: SplitResult) -> Host:
    try:
        if proxy.scheme in ("http", "https") and proxy.hostname:
            return Host.of(proxy)
    except ValueError:
        pass
    raise Failed("the proxy's address is not like http://host:3128", _CHECK_PROXY)


def _login_to(proxy: SplitResult) -> dict[str, str]:
    if not (proxy.username or proxy.password):
        return {}
    login = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}"
    return {"proxy-authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _why(error: OSError, host: Host) -> str:
    if isinstance(error, socket.gaierror):
        return f"the host {host.name} is unknown"
    if isinstance(error, TimeoutError):
        return "connecting timed out"
    return f"{os.strerror(error.errno).lower() if error.errno else 'no connection'} at {host}"
