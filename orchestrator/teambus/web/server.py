"""Putting the routes together, listening, and stopping."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Callable, Sequence

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from teambus import Client, TeamView
from teambus.cached_read import CachedRead
from teambus.local.loop import first_error
from teambus.web import assets
from teambus.web.bodies import MAX_REQUEST_BYTES, Problem, as_json, explaining
from teambus.web.gateways import Gateways
from teambus.web.guard import HEADERS, Guard
from teambus.web.metrics import Metrics
from teambus.web.page_api import PageApi
from teambus.web.protocols import CARD_CACHING
from teambus.web.tap import Tap
from teambus.web.tokens import Tokens
from teambus_protocol.schema.errors import InvalidInput, Unavailable

DRAIN_SECONDS = 5.0
SCRAPE_SECONDS = 5.0
LONGEST_LINE = 16 * 1024
"""Room for a query with three ids of 256 characters, each percent-encoded from four bytes."""


async def serve(
    *,
    host: str,
    port: int,
    tokens: Tokens,
    allowed_hosts: Sequence[str],
    a2a_approvals: bool,
    grace: float,
    url: str | None,
    stop: anyio.Event,
    ready: Callable[[str], object],
) -> None:
    """Serves until `stop` is set. `ready` is given the server's address once it answers there."""
    guard = Guard(host, tokens, allowed_hosts)
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        client = await stack.enter_async_context(Client(url))
        tap = Tap()
        teams = CachedRead(client.overview)
        page = PageApi(client, tap, teams)
        await stack.enter_async_context(client.listening(tap.hear, on_reconnect=page.end_streams))
        gateways = Gateways(client, tokens, grace=grace, a2a_approvals=a2a_approvals)
        runner = web.AppRunner(
            _application(guard, client, tap, teams, page, gateways),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=DRAIN_SECONDS / 2,  # aiohttp waits this long twice.
            max_line_size=LONGEST_LINE,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=1024).start()
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        with first_error():
            async with anyio.create_task_group() as watching:
                watching.start_soon(client.fail_when_closed)  # Nothing could be served after that.
                await stop.wait()
                watching.cancel()


def _application(
    guard: Guard,
    client: Client,
    tap: Tap,
    teams: CachedRead[list[TeamView]],
    page: PageApi,
    gateways: Gateways,
) -> web.Application:
    metrics = Metrics()
    tap.listeners.add(metrics.note)

    @web.middleware
    async def needing_the_bus(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path.startswith(("/api/", "/v1/", "/a2a/", "/mcp", "/healthz")):
            _check_connected(client)
        if request.path != "/api/overview":
            return await handler(request)
        # Other requests ride out an outage. This is the one by which the page learns of it.
        answer = asyncio.ensure_future(handler(request))
        try:
            while not (await asyncio.wait([answer], timeout=0.25))[0]:
                _check_connected(client)
            return answer.result()
        finally:
            answer.cancel()

    async def health(_: web.Request) -> web.Response:
        return as_json({"status": "ok"})

    async def scrape(_: web.Request) -> web.Response:
        now = None
        with anyio.move_on_after(SCRAPE_SECONDS), contextlib.suppress(Unavailable):
            now = await teams.get() if client.connected else None
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=metrics.render(now), headers=headers)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update({**HEADERS, "Server": "teambus"})
        if "ETag" in response.headers:  # Only an A2A card has one.
            response.headers["Cache-Control"] = CARD_CACHING

    async def end_streams(_: web.Application) -> None:
        page.end_streams()

    app = web.Application(middlewares=[explaining, guard.check, needing_the_bus], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes([web.get("/healthz", health), web.get("/metrics", scrape)])
    app.add_routes([*assets.routes(), *page.routes(), *gateways.routes()])
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(end_streams)
    app.on_cleanup.append(lambda _: gateways.close())
    return app


def _check_connected(client: Client) -> None:
    if not client.connected:
        cause = "The web server has lost the bus, and is reconnecting. Check that nats-server is up."
        raise Problem(503, "bus_unavailable", cause, retry=True)


def _listen(host: str, port: int) -> socket.socket:
    # The guard takes `localhost` for loopback, so it must not be left to a resolver.
    address = "127.0.0.1" if host == "localhost" else host
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # The second is for a name that cannot be encoded.
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise InvalidInput(
                f"Port {port} of {host} is in use. Choose another with --port, or let --port 0 pick one."
            ) from None
        raise InvalidInput(f"Cannot listen on port {port} of {host!r}: {error}. Check --host and --port.") from None
