"""Opening a NATS connection: credentials, TLS, and saying plainly why it failed."""

import contextlib
import logging
import re
import ssl
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from nats.aio.client import Client

from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable, InvalidInput
from teambus_protocol.telemetry.logs import log

CONNECT_SECONDS = 3.0
Callback = Callable[[], Awaitable[None]]

_SEED = rb"SU[A-Z2-7]{56}"
_CREDENTIALS = rb"(?s).*BEGIN NATS USER JWT-+\n[\w.-]+\n.*BEGIN USER NKEY SEED-+\n" + _SEED + rb"\n.*"
_WEBSOCKETS = ("ws", "wss")
_LOGINS = "NATS_TOKEN, NATS_USER and NATS_PASSWORD, NATS_NKEY or NATS_CREDS"


async def connect(
    settings: Settings, name: str, *, reconnected: Callback, closed: Callback, denied: Callable[[str], bool]
) -> Client:
    """A connection that, once made, reconnects forever.

    `denied` gets each subject, in lower case, that we may not publish to, and says whether it has told anyone.
    """
    addresses = _addresses(settings.url)
    if len({url.scheme in _WEBSOCKETS for url in addresses}) > 1:
        raise InvalidInput("NATS_URL or --nats mixes WebSocket addresses with others. Give only one kind.")
    # nats-py gets the credentials apart from the addresses, so that no message of its own can show them.
    servers = [_without_login(url) for url in addresses]
    login = _login_in(addresses) or _login(settings)
    tls = _tls(settings) if settings.ca or settings.cert or settings.key or _ask_for_tls(addresses) else None
    shown = ", ".join(servers)
    logging.getLogger("asyncio").addFilter(_is_worth_showing)
    client = Client()
    refusal: Exception | None = None
    failures, established = 0, False
    reported = set[str]()
    connecting = anyio.move_on_after(CONNECT_SECONDS)

    async def on_error(error: Exception) -> None:
        nonlocal refusal, failures
        if not established:
            # A refusal says more than the closed socket that follows it, or than another server that is down.
            refusal, failures = refusal if _refusal(refusal, bool(login)) else error, failures + 1
            if failures >= 2 * len(servers):
                connecting.cancel()
        elif client.is_connected:
            subject = re.search(r'permissions violation for publish to "([^"]+)"', str(error).lower())
            if not (subject and denied(subject[1])):
                log().warning("bus error", error=str(error))
        elif (cause := _refusal(error, bool(login))) and cause not in reported:
            reported.add(cause)
            log().error("cannot reconnect to the bus, and will keep trying", url=shown, cause=cause)

    async def on_disconnect() -> None:
        if established and client.is_reconnecting:
            reported.clear()
            log().warning("lost the bus, reconnecting", url=shown)

    try:
        with connecting:
            await client.connect(
                servers,
                name=name,
                tls=tls,
                error_cb=on_error,
                disconnected_cb=on_disconnect,
                reconnected_cb=reconnected,
                closed_cb=closed,
                max_reconnect_attempts=-1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                # A connection that drops packets in silence is given up within a few leases.
                ping_interval=max(1, round(settings.lease / 2)),
                max_outstanding_pings=3,
                skip_subject_validation=True,  # `ids.token` has seen to that.
                **login,
            )
            if established := client.is_connected:
                return client
            refusal = ConnectionResetError()  # nats-py also returns when the server hangs up without a word.
    except Exception as error:
        refusal = error
    with contextlib.suppress(Exception), anyio.move_on_after(0.5):
        await client.close()
    explanation = _refusal(refusal, bool(login)) or _absence(refusal, secure=tls is not None)
    raise BusUnavailable(f"Cannot use the bus at {shown}: {explanation}")


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """The way nats-py turns on TLS makes the event loop print a harmless warning whenever the server hangs up."""
    return not str(record.msg).startswith("returning true from eof_received()")


def _addresses(urls: str) -> list[SplitResult]:
    texts = [text.strip() for text in urls.split(",")]
    # A comma in a password leaves its first half looking like a host, and its second like an address with no scheme.
    if not any("@" in text and "://" not in text for text in texts[1:]):
        with contextlib.suppress(ValueError):
            addresses = [urlsplit(text if "://" in text else f"nats://{text}") for text in texts]
            if all(map(_is_address, addresses)) and not any(re.search(r"\s", text) for text in texts):
                return addresses
    if "@" in urls:  # There is no telling where a malformed address's password ends, so none of it is shown.
        raise InvalidInput(
            "NATS_URL or --nats is not an address like nats://user:password@host:4222. "
            "Percent-encode any punctuation in the password, or give it as NATS_PASSWORD."
        )
    raise InvalidInput(f"{urls!r} is not a NATS address. Set NATS_URL or --nats to one like nats://host:4222.")


def _is_address(url: SplitResult) -> bool:
    """A proxy may serve WebSockets under a path. An @ in it is the end of a password that holds a slash."""
    path = "@" not in url.path if url.scheme in _WEBSOCKETS else url.scheme in ("nats", "tls") and url.path in ("", "/")
    return path and bool(url.hostname) and url.port != 0 and not url.query and not url.fragment


def _without_login(url: SplitResult) -> str:
    ending = url.path if url.scheme in _WEBSOCKETS else "" if url.port else ":4222"
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{ending}"


def _ask_for_tls(addresses: list[SplitResult]) -> bool:
    return any(url.scheme in ("tls", "wss") for url in addresses)


def _login_in(addresses: list[SplitResult]) -> dict[str, Any]:
    for url in addresses:
        if url.password is not None:
            return {"user": unquote(url.username or ""), "password": unquote(url.password)}
        if url.username:
            return {"token": unquote(url.username)}
    return {}


def _login(settings: Settings) -> dict[str, Any]:
    login = {"token": settings.token, "user": settings.user, "password": settings.password}
    if settings.nkey:
        login["nkeys_seed_str"] = seed = _read("NATS_NKEY", settings.nkey).strip().decode(errors="replace")
        if not re.fullmatch(_SEED, seed.encode()):
            raise InvalidInput("The file in NATS_NKEY must hold a user's seed, which starts with SU, and nothing else.")
    if settings.creds:
        # nats-py never returns from reading a file that lacks these lines. It reads the file at each reconnection.
        if not re.fullmatch(_CREDENTIALS, _read("NATS_CREDS", settings.creds)):
            raise InvalidInput(
                "The file in NATS_CREDS must hold a user's JWT and seed, with Unix line ends. "
                "Make one with `nsc generate creds`."
            )
        login["user_credentials"] = settings.creds
    return {option: value for option, value in login.items() if value}


def _tls(settings: Settings) -> ssl.SSLContext:
    for variable, path in (("NATS_CA", settings.ca), ("NATS_CERT", settings.cert), ("NATS_KEY", settings.key)):
        if path:
            _read(variable, path)
    if settings.key and not settings.cert:
        raise InvalidInput("NATS_KEY is set and NATS_CERT is not. Set both; an NKey's seed goes in NATS_NKEY.")
    try:
        context = ssl.create_default_context(cafile=settings.ca or None)
    except ssl.SSLError:
        raise InvalidInput("The file in NATS_CA holds no certificate. Give the authority's, as PEM.") from None
    if settings.cert:
        try:
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(settings.cert, settings.key or None, password="")
        except ssl.SSLError:
            raise InvalidInput(
                "NATS_CERT and NATS_KEY are not a certificate and its key. Give both as PEM, with no passphrase."
            ) from None
    return context


def _read(variable: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        # The value stays out of the message: people paste the secret itself where its path belongs.
        raise InvalidInput(
            f"Cannot read the file in {variable}: {error.strerror}. Set it to the path of a file that you may read."
        ) from None


def _refusal(error: Exception | None, has_login: bool) -> str | None:
    """The cause and the remedy, if a server is there and one side will not have the other."""
    said = str(error).lower()
    error = error.__cause__ if error and isinstance(error.__cause__, ssl.SSLError) else error  # As aiohttp wraps it.
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
            "Set NATS_CA to the authority that signed it, and use a host name that it lists."
        )
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}). If it asks for a client certificate, check NATS_CERT and NATS_KEY."
    if "secure connection" in said:
        return "it offers no TLS, so nothing was sent. Turn TLS on there, or use nats:// without NATS_CA and NATS_CERT."
    if "authorization" in said or "authentication" in said:
        return f"it refused our credentials. Check {_LOGINS}." if has_login else f"it needs credentials. Set {_LOGINS}."
    if "maximum" in said:
        return "it takes no more connections. Raise its max_connections, or the account's limit."
    return None


def _absence(error: Exception | None, *, secure: bool) -> str:
    if secure and isinstance(error, BrokenPipeError | ConnectionResetError):
        # In TLS 1.3 our certificate is judged after our side of the handshake, and the alert is lost if we write first.
        return "it hung up. If it asks for a client certificate, check NATS_CERT and NATS_KEY."
    cause = (error.strerror if isinstance(error, OSError) else str(error or "")) or "no answer"
    return f"{cause}. Start a server there (nats-server -js), or correct NATS_URL or --nats."
