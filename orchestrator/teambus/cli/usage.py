"""`teambus usage`."""

from typing import Annotated

import typer

from teambus import Client
from teambus.cli.console import AsJson, Nats, command
from teambus.cli.tables import AnyTeam, print_rows
from teambus.terminal import dollars
from teambus_protocol.schema.usage import By


@command
async def usage(
    team: AnyTeam = None,
    by: Annotated[By, typer.Option(help="What each row is.")] = "day",
    since: Annotated[str | None, typer.Option(metavar="DATE", help="The first UTC day, as 2026-12-31.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last UTC day.")] = None,
    as_json: AsJson = False,
    nats: Nats = None,
) -> None:
    """Print the tasks, tokens and cost of each day, user, agent or model."""
    async with Client(nats) as client:
        rows = await client.usage(team, by=by, since=since, until=until)
    table = [
        (row.key or "-", row.tasks, row.input_tokens, row.output_tokens, dollars(row.cost), f"{row.seconds:.1f}")
        for row in rows
    ]
    heading = f"{by.upper()}, TASKS, INPUT TOKENS, OUTPUT TOKENS, COST, MODEL SECONDS"
    print_rows(rows, as_json, heading, table, "Nothing was used in that time.")
