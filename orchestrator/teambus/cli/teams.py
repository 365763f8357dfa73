"""Commands about who is on the bus, and in a team."""

from collections.abc import Callable

import anyio

from teambus import Client, TeamView
from teambus.cli.console import AsJson, Nats, TeamName, command, say
from teambus.cli.tables import print_rows
from teambus.local.loop import first_error
from teambus_protocol.schema.messages import Json


@command
async def agents(as_json: AsJson = False, nats: Nats = None) -> None:
    """List the live worker processes, with their load, their backlog and their models' state."""
    async with Client(nats) as client:
        with first_error():
            rows, teams = await anyio.gather(client.agents(), client.overview())
        table = [
            (
                *(r.name, r.service_id, _listed(r.teams), r.host, r.pid, f"{r.slots_in_use}/{r.concurrency}"),
                *(r.backlog, f"{r.oldest_wait:.0f} s" if r.backlog else "-"),
                _listed([f"{model.id} {model.state.replace('_', ' ')}" for model in r.models]),
                _listed(r.tools),
            )
            for r in rows
        ]
        heads = "NAME, SERVICE, TEAMS, HOST, PID, LOAD, BACKLOG, OLDEST, MODELS, TOOLS"
        print_rows(rows, as_json, heads, table, "No worker is up.")
    for team in teams:
        if not team.private:
            _say_what_else_waits(team)


def _say_what_else_waits(team: TeamView) -> None:
    if any(team.held_back.values()):
        say(f"{team.name} holds back {team.held_back['normal']} normal and {team.held_back['low']} low tasks.")
    for _, agent in team.agents():
        if not agent.replicas and agent.queue.waiting:
            waits = f"a backlog of {agent.queue.waiting}, the oldest for {agent.queue.oldest_wait:.0f} s"
            say(f"{agent.name} of {team.name} has no worker, and {waits}.")


@command
async def add(team: TeamName, service_id: str, nats: Nats = None) -> None:
    """Add an agent that a worker serves, or bring back a member that was removed."""
    async with Client(nats) as client:
        member = await client.add_member(team, service_id)
    say(f"{member.name} is a member of {team}.")


@command
async def remove(team: TeamName, name: str, nats: Nats = None) -> None:
    """Remove a member. The work that it was given finishes."""
    async with Client(nats) as client:
        member = await client.remove_member(team, name)
    say(f"{member.name} is no longer a member of {team}.")


@command
async def show(team: TeamName, as_json: AsJson = False, nats: Nats = None) -> None:
    """List a team's members."""
    async with Client(nats) as client:
        spec, workers = await client.team(team), await client.agents()
        served = await client.is_served(team)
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
    table = [
        (r["name"], r["kind"], "-" if r["replicas"] is None else r["replicas"], _listed(r["tools"]), r["role"][:80])
        for r in rows
    ]
    print_rows(rows, as_json, "NAME, KIND, REPLICAS, TOOLS, ROLE", table, "")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "-"


COMMANDS: dict[str, Callable[..., None]] = {"add": add, "remove": remove, "show": show}
