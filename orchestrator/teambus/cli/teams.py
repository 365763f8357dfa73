"""Commands about who is on the bus, and in a team."""

from collections.abc import Callable

from teambus.cli.console import AsJson, Nats, TeamName, command, connected, print_rows, say
from teambus_protocol.schema.messages import Json


@command
async def agents(as_json: AsJson = False, nats: Nats = None) -> None:
    """List the live worker processes."""
    async with connected(nats) as client:
        rows = await client.agents()
    print_rows(
        rows,
        as_json,
        {
            "NAME": lambda row: row.name,
            "SERVICE": lambda row: row.service_id,
            "TEAMS": lambda row: ", ".join(row.teams) or "-",
            "HOST": lambda row: row.host,
            "PID": lambda row: row.pid,
            "LOAD": lambda row: f"{row.load}/{row.concurrency}",
            "TOOLS": lambda row: ", ".join(row.tools) or "-",
        },
        none="No worker is up.",
    )


@command
async def add(team: TeamName, service_id: str, nats: Nats = None) -> None:
    """Add an agent that a worker serves, or bring back a member that was removed."""
    from teambus.client.membership import add_service

    async with connected(nats) as client:
        member = await add_service(await client._link.store(), team, service_id)
    say(f"{member.name} is a member of {team}.")


@command
async def remove(team: TeamName, name: str, nats: Nats = None) -> None:
    """Remove a member. The work that it was given finishes."""
    from teambus.client.membership import remove_member

    async with connected(nats) as client:
        member = await remove_member(await client._link.store(), team, name)
    say(f"{member.name} is no longer a member of {team}.")


@command
async def show(team: TeamName, as_json: AsJson = False, nats: Nats = None) -> None:
    """List a team's members."""
    async with connected(nats) as client:
        spec, workers = await client._link.team(team), await client.agents()
        served = await client._link.has_coordinator(team)
    say(f"{spec.name}: {spec.kind}, {'up' if served else 'with no coordinator'}")
    rows: list[Json] = [
        {
            "name": member.name,
            "id": member.id,
            "kind": "team" if member.team else "remote" if member.service_id else "local",
            "service_id": member.service_id,
            "replicas": None if member.team else sum(member.queue in worker.queues for worker in workers),
            "role": member.role,
            "tools": list(member.tools),
        }
        for member in spec.members
    ]
    print_rows(
        rows,
        as_json,
        {
            "NAME": lambda row: row["name"],
            "KIND": lambda row: row["kind"],
            "REPLICAS": lambda row: "-" if row["replicas"] is None else row["replicas"],
            "TOOLS": lambda row: ", ".join(row["tools"]) or "-",
            "ROLE": lambda row: row["role"][:80],
        },
        none="",
    )


COMMANDS: dict[str, Callable[..., None]] = {"add": add, "remove": remove, "show": show}
