"""The routes of A2A and MCP. Each SDK is an extra, and is imported at its first request."""

import importlib
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import quote

import anyio
from aiohttp import web

from teambus import Client
from teambus.local.loop import spawn
from teambus.web.asgi import answer_with
from teambus.web.bodies import MAX_REQUEST_BYTES, Problem
from teambus_protocol.schema.errors import MissingExtra, TeamUnavailable
from teambus_protocol.schema.teams import TeamSpec

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

CARD_CACHING = "private, max-age=60"


class A2ARoutes:
    def __init__(self, client: Client, *, approvals: bool, has_token: bool) -> None:
        self._client, self._approvals, self._has_token = client, approvals, has_token

    def routes(self) -> list[web.RouteDef]:
        card = web.get("/a2a/{team}/.well-known/agent-card.json", self._card, allow_head=False)
        return [card, web.post("/a2a/{team}", self._call), web.post("/a2a/{team}/", self._call)]

    async def _card(self, request: web.Request) -> web.StreamResponse:
        team = await self._team(request)
        from a2a.server.routes import create_agent_card_routes

        from teambus.gateways.a2a_view import card_of

        card = card_of(team, f"{_origin(request)}/a2a/{quote(team.name, safe='')}", has_token=self._has_token)
        [route] = create_agent_card_routes(card)
        return await answer_with(route.app, request)

    async def _call(self, request: web.Request) -> web.StreamResponse:
        team = await self._team(request)
        from a2a.server.routes import create_jsonrpc_routes

        from teambus.gateways.a2a_handler import TeamHandler

        handler = TeamHandler(self._client, team.name, _origin(request), approvals=self._approvals)
        [route] = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        return await answer_with(route.app, request)

    async def _team(self, request: web.Request) -> TeamSpec:
        await _load("A2A", "a2a", ("a2a", "sse_starlette"), "teambus.gateways.a2a_handler")
        try:
            return await self._client.team(request.match_info["team"])
        except TeamUnavailable as error:
            raise Problem(404, "not_found", str(error)) from None


class McpRoutes:
    def __init__(self, client: Client) -> None:
        self._client, self._starting = client, anyio.Lock()
        self._sessions: StreamableHTTPSessionManager | None = None
        self._running: anyio.TaskHandle[None] | None = None

    def routes(self) -> list[web.RouteDef]:
        return [web.route("*", path, self._call) for path in ("/mcp", "/mcp/{team}")]

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await self._running.wait()

    async def _call(self, request: web.Request) -> web.StreamResponse:
        async with self._starting:
            self._sessions = self._sessions or await self._start()
        return await answer_with(self._sessions.handle_request, request)

    async def _start(self) -> "StreamableHTTPSessionManager":
        await _load("MCP", "mcp", ("mcp",), "teambus.gateways.mcp_server")
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from teambus.gateways.mcp_server import mcp_server

        server = mcp_server(self._client, lambda context: context.request and context.request.path_params.get("team"))
        sessions, started = StreamableHTTPSessionManager(server, max_request_body_size=MAX_REQUEST_BYTES), anyio.Event()

        async def run() -> None:
            async with sessions.run():
                started.set()
                await anyio.sleep_forever()

        self._running = spawn(run())
        await started.wait()
        return sessions


def _origin(request: web.Request) -> str:
    return f"{'https' if request.headers.get('X-Forwarded-Proto') == 'https' else 'http'}://{request.host}"


async def _load(protocol: str, extra: str, packages: tuple[str, ...], module: str) -> None:
    if module not in sys.modules:
        if not all(map(find_spec, packages)):
            raise Problem(501, "missing_extra", str(MissingExtra.of(f"Serving {protocol}", extra)))
        await anyio.to_thread.run_sync(importlib.import_module, module)  # It takes a second or two.
