"""`teambus mcp`."""

from importlib.util import find_spec

from teambus import Client
from teambus.cli.console import Nats, TeamName, command
from teambus_protocol.schema.errors import MissingExtra


@command
async def mcp(team: TeamName, nats: Nats = None) -> None:
    """Serve a running team to an MCP client, on stdin and stdout."""
    if not find_spec("mcp"):
        raise MissingExtra.of("`teambus mcp`", "mcp")
    from mcp.server.stdio import stdio_server

    from teambus.gateways.mcp_server import mcp_server

    async with Client(nats) as client:
        await client.team(team)
        server = mcp_server(client, lambda _: team)
        async with stdio_server() as (received, sent):
            await server.run(received, sent, server.create_initialization_options())
