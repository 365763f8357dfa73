"""The routes that other programs call a team by. They are served twice over, once for each token that opens them."""

import functools

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler

from teambus import Client
from teambus.web.details_api import DetailsApi
from teambus.web.guard import ROLE
from teambus.web.openai_api import OpenAiApi
from teambus.web.protocols import A2ARoutes, McpRoutes
from teambus.web.tokens import Tokens


class Gateways:
    """The caller token's have a client that cannot reach any user's session, so no route needs a check of its own."""

    def __init__(self, client: Client, tokens: Tokens, *, grace: float, a2a_approvals: bool) -> None:
        self._to_close: list[OpenAiApi | McpRoutes] = []
        self._routes: dict[str, list[web.RouteDef]] = {}
        for role, its_client in {"web": client, "caller": client.as_user(None)}.items():
            openai, mcp = OpenAiApi(its_client, tokens.by_role.get("web"), grace), McpRoutes(its_client)
            a2a = A2ARoutes(its_client, approvals=a2a_approvals, has_token=bool(tokens.by_role))
            files = web.get("/a2a/{team}/attachment", DetailsApi(its_client).attachment, allow_head=False)
            self._routes[role] = [*openai.routes(), *a2a.routes(), files, *mcp.routes()]
            self._to_close += openai, mcp

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route(route.method, route.path, functools.partial(self._handle, number), **route.kwargs)
            for number, route in enumerate(self._routes["web"])
        ]

    async def close(self) -> None:
        await anyio.gather(*(each.close() for each in self._to_close))

    async def _handle(self, number: int, request: web.Request) -> web.StreamResponse:
        handler: Handler = self._routes[request[ROLE]][number].handler
        return await handler(request)
