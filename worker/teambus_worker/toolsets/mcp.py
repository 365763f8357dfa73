"""The tools of an MCP server, reached over stdio or HTTP."""

import base64
import functools
import json
import shlex
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ToolError, Unavailable
from teambus_protocol.schema.ids import tool_name
from teambus_protocol.schema.limits import check_seconds
from teambus_protocol.schema.messages import Attachment, Json, ToolSpec
from teambus_worker.tools.base import Tool, ToolContext, ToolOptions
from teambus_worker.tools.portable import as_parameters
from teambus_worker.tools.toolset import ToolSet
from teambus_worker.tools.unwrap import opened, takes_null, unwrapped
from teambus_worker.toolsets.programs import tethered

if TYPE_CHECKING:
    from mcp import Client, types

    from teambus_worker.toolsets.mcp_client import ReconnectingClient

_LISTING_SECONDS = 2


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
        self._include = None if include is None else _names("include", include)
        self._approval = _names("approval", approval)
        self._prefix = prefix
        self._timeout = timeout
        self._link: ReconnectingClient | None = None
        self._listed: list[types.Tool] = []
        self._tools: list[Tool] = []
        self._opens = 0  # Agents that run in one process may share this object.

    async def open(self) -> None:
        from teambus_worker.toolsets.mcp_client import ReconnectingClient

        if self._command:
            program = self._command[0]
            if not shutil.which(str(self._cwd / program) if "/" in program else program, path=self._env.get("PATH")):
                raise InvalidInput(f"The MCP server's command {program!r} was not found. Install it or give its path.")
        self._opens += 1
        label = f"The MCP server {self.name!r}"
        link = self._link = self._link or ReconnectingClient(label, self._connect, over_http=bool(self._url))
        try:
            listed = {described.name: described for described in await link.list_tools()}
            if unknown := ((self._include or set()) | self._approval) - listed.keys():
                raise InvalidInput(
                    f"The MCP server {self.name!r} has no tool {min(unknown)!r}. It has: {', '.join(listed)}."
                )
        except BaseException:
            await self.close()
            raise
        self._offer(link, list(listed.values()))

    async def _look_for_changes(self) -> bool:
        """It asks each time, since many servers do not announce a change. If it cannot ask, the tools stay."""
        if link := self._link:
            with anyio.move_on_after(_LISTING_SECONDS), suppress(Unavailable):
                self._offer(link, await link.list_tools())
        return True

    def _offer(self, link: "ReconnectingClient", listed: list["types.Tool"]) -> None:
        if listed != self._listed:
            self._listed = listed
            self._tools = [self._tool(link, t) for t in listed if self._include is None or t.name in self._include]

    async def close(self) -> None:
        self._opens -= 1
        if self._link and not self._opens:
            link, self._link, self._listed, self._tools = self._link, None, [], []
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
            transport = streamable_http_client(self._url, http_client=http, keep_open_on_network_error=True)
            async with http, Client(transport) as client:
                yield client
        else:
            program, *arguments = tethered(*self._command)
            server = StdioServerParameters(command=program, args=arguments, env=self._env, cwd=self._cwd)
            async with Client(server) as client:
                yield client

    def _tool(self, link: "ReconnectingClient", described: "types.Tool") -> Tool:
        hints = described.annotations
        idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        schema = as_parameters(described.input_schema)
        required = schema.get("required") or []

        async def call(**arguments: Any) -> str | list[str | Attachment]:
            result = await link.call(described.name, arguments, idempotent)
            blocks = [_block(block) for block in result.content]
            text = _with_data([block for block in blocks if isinstance(block, str)], result.structured_content)
            if result.is_error:
                raise ToolError(text or "The tool failed, and did not say why.")
            files = [block for block in blocks if isinstance(block, Attachment)]
            return [*filter(None, [text]), *files] if files else text or "The tool returned nothing."

        def bind(arguments: Json, _context: ToolContext) -> Callable[[], Any]:
            arguments = unwrapped(opened(arguments, schema, described.name), schema, scalars=True)
            if missing := [key for key in required if key not in arguments]:
                raise ToolError(f"Wrong arguments: {', '.join(map(repr, missing))} missing.")
            # Small models write null for "leave this out".
            nullable = {key for key, value in schema["properties"].items() if takes_null(value)}
            given = {k: v for k, v in arguments.items() if v is not None or k in nullable or k in required}
            return functools.partial(call, **given)

        spec = ToolSpec(tool_name(self._prefix + described.name), described.description or "", schema)
        return Tool(spec, bind, ToolOptions(idempotent, described.name in self._approval, self._timeout))


def _names(option: str, names: Iterable[str]) -> set[str]:
    found = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in found):
        raise InvalidInput(f"MCPToolSet's {option}= takes a list of the server's tool names, not {names!r}.")
    return set(found)


def _with_data(texts: list[str], data: Any) -> str:
    if data is not None and not _is_repeated(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _is_repeated(data: Any, texts: list[str]) -> bool:
    """Most servers send their data as text too, and put a value that is no object under "result"."""
    said = []
    for text in texts:
        try:
            said.append(json.loads(text))
        except (ValueError, RecursionError):
            said.append(text)
    forms = [*said, *texts, said, texts] if texts else []
    return data in forms or data in [{"result": form} for form in forms]


def _block(block: "types.ContentBlock") -> str | Attachment:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[Link to {block.name}: {block.uri}]"
    if block.type != "resource":
        return Attachment(base64.b64decode(block.data), block.mime_type)
    if (blob := getattr(resource := block.resource, "blob", None)) is None:
        return str(getattr(resource, "text", ""))
    return Attachment(
        base64.b64decode(blob), resource.mime_type or "application/octet-stream", str(resource.uri)[-256:]
    )
