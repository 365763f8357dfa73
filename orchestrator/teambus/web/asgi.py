"""Answering an aiohttp request with an ASGI application, which is what the A2A and MCP SDKs provide."""

import contextlib
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

import anyio
from aiohttp import web

from teambus.web.bodies import read_bytes

Message = MutableMapping[str, Any]
Application = Callable[
    [Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]], Awaitable[None]
]


async def answer_with(application: Application, request: web.Request) -> web.StreamResponse:
    """When the caller leaves, aiohttp cancels this, and so the application."""
    unread, response = [await read_bytes(request)], web.StreamResponse()

    async def receive() -> Message:
        if not unread:
            await anyio.sleep_forever()
        return {"type": "http.request", "body": unread.pop()}

    async def send(message: Message) -> None:
        with contextlib.suppress(ConnectionError):
            if message["type"] == "http.response.start":
                response.set_status(message["status"])
                response.headers.extend((name.decode(), value.decode()) for name, value in message.get("headers", ()))
                await response.prepare(request)
            elif message.get("body"):
                await response.write(message["body"])

    scope = {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "path_params": dict(request.match_info),
        "query_string": request.rel_url.raw_query_string.encode(),
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
    }
    await application(scope, receive, send)
    return response
