"""Commands for the tool calls that wait for a person."""

from typing import Annotated

import typer

from teambus.cli.console import AsJson, Nats, command, say
from teambus.cli.tables import AnyTeam, print_rows
from teambus.client.client import Client
from teambus_protocol.schema.text import json_text

ApprovalId = Annotated[str, typer.Argument(metavar="ID")]


@command
async def approvals(
    team: AnyTeam = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """List the tool calls that wait for approval. --json shows long arguments whole."""
    async with Client(nats) as client:
        if team is not None:
            await client._link.check_team(team)
        rows = await client.approvals(team)
    table = [(row.id, row.team, row.session_id, row.agent_name, row.tool, json_text(row.arguments)) for row in rows]
    print_rows(rows, as_json, "ID, TEAM, SESSION, AGENT, TOOL, ARGUMENTS", table, "Nothing waits for approval.")


@command
async def approve(id: ApprovalId, nats: Nats = None) -> None:
    """Let a tool call run."""
    async with Client(nats) as client:
        await client.approve(id)
    say("Approved.")


@command
async def deny(
    id: ApprovalId, reason: Annotated[str, typer.Option(help="The model is shown this.")] = "", nats: Nats = None
) -> None:
    """Refuse a tool call."""
    async with Client(nats) as client:
        await client.deny(id, reason)
    say("Denied.")
