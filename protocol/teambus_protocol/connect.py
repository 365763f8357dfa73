"""Opening a NATS connection: credentials, TLS, and saying plainly why it failed."""

import contextlib
import ssl
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import anyio

from teambus_protocol.errors import BusUnavailable, InvalidInput
from teambus_protocol.logs import log
from teambus_protocol.settings import Settings
from teambus_protocol.text import without_credentials

if TYPE_CHECKING:
    from nats.aio.client import Client

CONNECT_SECONDS = 3.0
Callback = Callable[[], Awaitable[None]]


async def connect(settings: Settings, name: str, *, reconnected: Callback, closed: Callback) -> "Client":
    """A connection that, once made, reconnects forever."""
    servers, options = _servers(settings.url)
    options |= _credentials(settings)
    shown = ", ".join(servers)
    client = client_class()()
    refusal: Exception | None = None
    failures = 0
    connecting = anyio.move_on_after(CONNECT_SECONDS)

    async def on_error(error: Exception) -> None:
        nonlocal refusal, failures
        refusal, failures = error, failures + 1
        if not client.stats["in_msgs"] + client.stats["out_msgs"] and not client.is_connected:
            if failures >= 2 * len(servers):
                connecting.cancel()
        elif client.is_connected:
            log().warning("bus error", error=str(error))

    async def on_disconnect() -> None:
        if client.is_reconnecting:
            log().warning("lost the bus, reconnecting", url=shown)

    try:
        with connecting:
            await client.connect(
                servers,
                name=name,
                error_cb=on_error,
                disconnected_cb=on_disconnect,
                reconnected_cb=reconnected,
                closed_cb=closed,
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                # A connection that drops packets in silence is given up within a few leases.
                ping_interval=max(1, round(settings.lease / 2)),
                max_outstanding_pings=3,
                **options,
            )
            return client
    except Exception as error:
        refusal = error
    with contextlib.suppress(Exception), anyio.move_on_after(0.5):
        await client.close()
    raise BusUnavailable(f"Cannot use the bus at {shown}: {_explain(refusal)}")


def client_class() -> "type[Client]":
    # nats-py imports aiohttp, if it can, for WebSockets, which we do not use. That would double a command's start-up.
    hide = "aiohttp" not in sys.modules and "nats" not in sys.modules
    if hide:
        sys.modules["aiohttp"] = None  # type: ignore[assignment]
    try:
        from nats.aio.client import Client
    finally:
        if hide:
            del sys.modules["aiohttp"]
    return Client


def _servers(urls: str) -> tuple[list[str], dict[str, Any]]:
    """The servers' addresses, and apart from them any credentials in the URL, so that no message can show those."""
    servers, options = [], dict[str, Any]()
    for url in (part.strip() for part in urls.split(",")):
        url = url if "://" in url else f"nats://{url}"
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("nats", "tls") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            shown = url.partition("://")[0] + "://" + url.partition("://")[2].rpartition("@")[2]
            raise InvalidInput(f"{shown!r} is not a NATS address. Set NATS_URL or --nats to one like nats://host:4222.")
        if parts.password is not None:
            options |= {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
        elif parts.username:
            options["token"] = unquote(parts.username)
        if parts.scheme == "tls":
            options["tls"] = ssl.create_default_context()
        servers.append(without_credentials(url) + ("" if parts.port else ":4222"))
    return servers, options


def _credentials(settings: Settings) -> dict[str, Any]:
    files = {
        "NKEY": settings.nkey,
        "CREDS": settings.creds,
        "CA": settings.ca,
        "CERT": settings.cert,
        "KEY": settings.key,
    }
    for variable, path in files.items():
        if path and not Path(path).is_file():
            # The value stays out of the message: people paste the secret itself where its path belongs.
            raise InvalidInput(f"NATS_{variable} must be the path of a file, and no such file exists.")
    options: dict[str, Any] = {
        "token": settings.token,
        "user": settings.user,
        "password": settings.password,
        "nkeys_seed_str": settings.nkey and Path(settings.nkey).read_text().strip(),
        "user_credentials": settings.creds,
    }
    if settings.ca or settings.cert:
        try:
            options["tls"] = context = ssl.create_default_context(cafile=settings.ca or None)
            if settings.cert:
                context.load_cert_chain(settings.cert, settings.key or None)
        except ssl.SSLError as error:
            raise InvalidInput(f"NATS_CA, NATS_CERT and NATS_KEY must name PEM files: {error}") from None
    return {key: value for key, value in options.items() if value}


def _explain(error: Exception | None) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}). Check NATS_CA, NATS_CERT and NATS_KEY."
    if "authorization" in str(error).lower():
        return "it refused our credentials. Check NATS_TOKEN, NATS_USER and NATS_PASSWORD, NATS_NKEY or NATS_CREDS."
    cause = (error.strerror if isinstance(error, OSError) else str(error or "")) or "no answer"
    return f"{cause}. Start a server there (nats-server -js), or correct NATS_URL or --nats."
