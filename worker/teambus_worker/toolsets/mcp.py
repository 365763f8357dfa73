"""The tools of an MCP server, reached over stdio or HTTP."""

import functools
import json
import shlex
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teambus_protocol.errors import InvalidInput, MissingExtra, ToolError
from teambus_protocol.ids import tool_name
from teambus_protocol.limits import check_seconds
from teambus_protocol.messages import Json, ToolSpec
from teambus_worker.tools import Tool, ToolContext, ToolOptions
from teambus_worker.toolsets.base import ToolSet
from teambus_worker.toolsets.programs import tethered

if TYPE_CHECKING:
    from mcp import Client, types

    from teambus_worker.toolsets.mcp_link import Link


class MCPToolSet(ToolSet):
    """Offers an MCP server's tools. Give either `command` or `url`.

    Args:
        command: Starts a stdio server, one for each worker: a list of arguments, or a line to split as a shell would.
        url: A streamable HTTP server's endpoint.
        env: Variables for the command, which inherits only a few harmless ones.
        cwd: The command's working directory.
        headers: Sent with each HTTP request.
        include: The only tools to offer, by the server's names for them.
        approval: The tools whose calls a person must approve.
        prefix: Put before each tool's name, to keep two servers' tools apart.
        timeout: Seconds for one call.
    """

    def __init__(
        self,
        name: str = "mcp",
        *,
        command: str | Sequence[str | PathLike[str]] | None = None,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        include: Iterable[str] | None = None,
        approval: Iterable[str] = (),
        prefix: str = "",
        timeout: float = 300,
    ) -> None:
        super().__init__(name)
        if not find_spec("mcp"):
            raise MissingExtra.of("MCPToolSet", "mcp")
        self._command = shlex.split(command) if isinstance(command, str) else [str(part) for part in command or ()]
        if bool(self._command) == bool(url):
            raise InvalidInput("Give MCPToolSet either command= for a stdio server or url= for an HTTP one.")
        if url and not url.startswith(("http://", "https://")):
            raise InvalidInput("An MCP server's url must start with http:// or https://.")
        if (url and (env or cwd)) or (headers and not url):
            raise InvalidInput("MCPToolSet takes env= and cwd= only with command=, and headers= only with url=.")
        check_seconds("timeout", timeout)
        self._url = url
        self._env = dict(env or {})
        self._cwd = Path(cwd or ".").absolute()
        self._headers = dict(headers or {})
        self._include = None if include is None else _names(include)
        self._approval = _names(approval)
        self._prefix = prefix
        self._timeout = timeout
        self._link: Link | None = None
        self._tools: list[Tool] = []
        self._opens = 0  # Agents that run in one process may share this object.

    async def open(self) -> None:
        from teambus_worker.toolsets.mcp_link import Link

        if self._command:
            program = self._command[0]
            if not shutil.which(str(self._cwd / program) if "/" in program else program, path=self._env.get("PATH")):
                raise InvalidInput(f"The MCP server's command {program!r} was not found. Install it or give its path.")
        self._opens += 1
        link = self._link = self._link or Link(f"The MCP server {self.name!r}", self._connect)
        try:
            listed = {described.name: described for described in await link.list_tools()}
            if unknown := ((self._include or set()) | self._approval) - listed.keys():
                raise InvalidInput(
                    f"The MCP server {self.name!r} has no tool {min(unknown)!r}. It has: {', '.join(listed)}."
                )
        except BaseException:
            await self.close()
            raise
        self._tools = [self._tool(link, t) for t in listed.values() if self._include is None or t.name in self._include]

    async def close(self) -> None:
        self._opens -= 1
        if self._link and not self._opens:
            link, self._link, self._tools = self._link, None, []
            await link.close()

    def tools(self) -> list[Tool]:
        return list(self._tools)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator["Client"]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.streamable_http import streamable_http_client

        if self._url:
            # No limit on reading: each call has its own.
            http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None))
            async with http, Client(streamable_http_client(self._url, http_client=http)) as client:
                yield client
        else:
            program, *arguments = tethered(*self._command)
            server = StdioServerParameters(command=program, args=arguments, env=self._env, cwd=self._cwd)
            async with Client(server) as client:
                yield client

    def _tool(self, link: "Link", described: "types.Tool") -> Tool:
        hints = described.annotations
        idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        schema: Json = {"type": "object", "properties": {}, **described.input_schema}
        required = schema.get("required") or []

        async def call(arguments: Json) -> str:
            result = await link.call(described.name, arguments, idempotent)
            if result.is_error:
                raise ToolError(_result_text(result))
            return _result_text(result)

        def bind(arguments: Json, _context: ToolContext) -> Callable[[], Any]:
            if missing := [key for key in required if key not in arguments]:
                raise ToolError(f"Wrong arguments: {', '.join(map(repr, missing))} missing.")
            # Small models write null for "leave this out".
            nullable = {key for key, value in schema["properties"].items() if '"null"' in json.dumps(value)}
            return functools.partial(
                call, {k: v for k, v in arguments.items() if v is not None or k in nullable or k in required}
            )

        spec = ToolSpec(tool_name(self._prefix + described.name), described.description or "", schema)
        return Tool(spec, bind, ToolOptions(idempotent, described.name in self._approval, self._timeout))


def _names(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def _result_text(result: "types.CallToolResult") -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_block_text, result.content)) or "The tool returned nothing."


def _block_text(block: "types.ContentBlock") -> str:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[Link to {block.name}: {block.uri}]"
    if block.type == "resource":
        return getattr(block.resource, "text", f"[A binary resource, not shown: {block.resource.uri}]")
    return f"[{block.mime_type} data, not shown]"
