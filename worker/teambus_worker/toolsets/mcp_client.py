"""The connection to one MCP server, made again whenever it is lost."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from teambus_protocol.schema.errors import ToolError, Unavailable
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.base import Unanswered

_CONNECT_SECONDS = 60  # Long, because npx and uvx download a server on first use.
# An HTTP server that has restarted should answer 404 for our session. Many answer 400, in words such as these.
_FORGOTTEN = re.compile(r"session ?id|session (not found|expired)|(invalid|unknown) session|not initiali[sz]ed", re.I)

Connect = Callable[[], AbstractAsyncContextManager[Client]]


class _Connection:
    """The SDK's client must be entered and left by one task, and fails that task when it breaks: so it has its own."""

    def __init__(self, connect: Connect) -> None:
        self.client: Client | None = None
        self.fault = f"no answer within {_CONNECT_SECONDS} s"
        self.settled = anyio.Event()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _CONNECT_SECONDS)
        self._task = asyncio.create_task(self._hold(connect))

    async def close(self) -> None:
        self._scope.cancel()
        await asyncio.wait([self._task])

    @property
    def ended(self) -> bool:
        return self._scope.cancel_called or self._task.done()

    async def _hold(self, connect: Connect) -> None:
        try:
            with self._scope:
                async with connect() as self.client:
                    self._scope.deadline = float("inf")
                    self.settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.fault = _cause(error)
        finally:
            self.client = None
            self.settled.set()


class ReconnectingClient:
    def __init__(self, label: str, connect: Connect, *, over_http: bool) -> None:
        self._label, self._over_http = label, over_http
        self._connect = connect
        self._connection = _Connection(connect)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._connection.close()

    async def list_tools(self) -> list[types.Tool]:
        client = await self._client()
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                try:
                    page = await client.list_tools(cache_mode="bypass")
                except MCPError as error:
                    if not _is_lost(error):
                        raise
                    client = await self._after(error, client)
                    page = await client.list_tools(cache_mode="bypass")
                tools, followed = list(page.tools), set[str | None]([None])
                while page.next_cursor not in followed:  # An empty cursor is a cursor too.
                    followed.add(page.next_cursor)
                    page = await client.list_tools(cursor=page.next_cursor, cache_mode="bypass")
                    tools += page.tools
        except (MCPError, TimeoutError) as error:
            raise Unavailable(f"{self._label} did not list its tools: {_cause(error)}. See its log.") from None
        return list({tool.name: tool for tool in tools}.values())

    async def call(self, name: str, arguments: Json, idempotent: bool) -> types.CallToolResult:
        try:
            return await (self._call_twice if idempotent else self._call_once)(name, arguments)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout) and not idempotent:
                raise ToolError(f"{self._label} cannot be reached: {_cause(error.__cause__)}. Check its URL.") from None
            raise Unanswered(
                f"{self._label} stopped during the call, which may or may not have taken effect."
            ) from None
        except (MCPError, Unavailable) as error:
            raise ToolError(str(error)) from None

    async def _call_twice(self, name: str, arguments: Json) -> types.CallToolResult:
        client = await self._client()
        try:
            return await client.call_tool(name, arguments)
        except MCPError as error:
            if not _is_lost(error):
                raise
            client = await self._after(error, client)
        return await client.call_tool(name, arguments)

    async def _call_once(self, name: str, arguments: Json) -> types.CallToolResult:
        # A server that died earlier fails a call just as one that dies in it does. Asking first tells them apart.
        client = await self._client()
        try:
            await client.list_tools(cache_mode="bypass")
        except MCPError as error:
            if _is_lost(error):
                client = await self._after(error, client)
        return await client.call_tool(name, arguments)

    async def _after(self, error: MCPError, lost: Client) -> Client:
        """Returns a client to go on with. Over HTTP one request can fail while the session's others are well."""
        is_one_request = self._over_http and isinstance(error, ConnectionClosedError)
        if self._connection.client is lost and not is_one_request:  # Otherwise another call has seen to it.
            await self._connection.close()
        return await self._client()

    async def _client(self) -> Client:
        if self._connection.ended:
            log().warning("Connecting to an MCP server again", server=self._label)
            self._connection = _Connection(self._connect)
        connection = self._connection
        await connection.settled.wait()
        if connection.client is None:
            raise Unavailable(
                f"{self._label} cannot be reached: {connection.fault}. Check its command or URL, and its log."
            )
        return connection.client


def _is_lost(error: MCPError) -> bool:
    return isinstance(error, ConnectionClosedError | SessionNotFoundError) or bool(_FORGOTTEN.search(error.message))


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
