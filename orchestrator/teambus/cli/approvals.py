"""Commands for the tool calls that wait for a person."""

from typing import Annotated

import msgspec
import typer

from teambus.cli.console import AsJson, Nats, command, connected, print_rows, say

ApprovalId = Annotated[str, typer.Argument(metavar="ID")]


@command
async def approvals(
    team: Annotated[str | None, typer.Argument(help="By default all teams.")] = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """List the tool calls that wait for approval. --json shows long arguments whole."""
    async with connected(nats) as client:
        if team is not None:
            await client._link.check_team(team)
        rows = await client.approvals(team)
    print_rows(
        rows,
        as_json,
        {
            "ID": lambda row: row.id,
            "TEAM": lambda row: row.team,
            "SESSION": lambda row: row.session_id,
            "AGENT": lambda row: row.agent_name,
            "TOOL": lambda row: row.tool,
            "ARGUMENTS": lambda row: msgspec.json.encode(row.arguments).decode(),
        },
        none="Nothing waits for approval.",
    )


@command
async def approve(id: ApprovalId, nats: Nats = None) -> None:
    """Let a tool call run."""
    async with connected(nats) as client:
        await client.approve(id)
    say("Approved.")


@command
async def deny(
    id: ApprovalId, reason: Annotated[str, typer.Option(help="The model is shown this.")] = "", nats: Nats = None
) -> None:
    """Refuse a tool call."""
    async with connected(nats) as client:
        await client.deny(id, reason)
    say("Denied.")
