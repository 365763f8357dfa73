"""`teambus triggers`."""

import time

from teambus import Client
from teambus.cli.console import AsJson, Nats, TeamName, command, say
from teambus.cli.tables import print_rows
from teambus_protocol.schema.text import one_line


@command
async def triggers(team: TeamName, as_json: AsJson = False, nats: Nats = None) -> None:
    """List a team's triggers and its notices, each with its next time or its backlog, and its last task."""
    async with Client(nats) as client:
        rows, is_served = await client.triggers(team), await client.is_served(team)
    table = []
    for row in rows:
        counts = {"skipped": row.skipped, "set aside": row.set_aside, "failing": row.failing}
        trouble = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        last = (row.last_task_id, row.last_status or "deleted") if row.last_task_id else ("-", "-")
        upcoming = (
            time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(row.next_at)) if row.next_at else "-",
            "-" if row.backlog is None else row.backlog,
        )
        table.append((row.name, row.kind, row.source or "-", *upcoming, *last, trouble or "-"))
    heading = "NAME, KIND, SOURCE, NEXT, BACKLOG, LAST TASK, STATUS, TROUBLE"
    print_rows(rows, as_json, heading, table, f"{one_line(team, 256)} has no triggers.")
    for row in rows:
        if row.problem:
            say(one_line(f"{row.name}: {row.problem}", 1000))
    if rows and not is_served:
        say("No coordinator is up, so nothing starts. Start one with `teambus up APP`.")
