"""Commands about who is on the bus, and in a team."""

from collections.abc import Callable

from teambus.cli.console import AsJson, Nats, TeamName, command, say
from teambus.cli.tables import print_rows
from teambus.client.client import Client
from teambus.client.membership import add_service, remove_member
from teambus_protocol.bus.backlog import backlog_of_agent, held_back
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.messages import Json
from teambus_protocol.storage.registry import Registry


@command
async def agents(as_json: AsJson = False, nats: Nats = None) -> None:
    """List the live worker processes, with their load, their backlog and their models' state."""
    async with Client(nats) as client:
        rows, store = await client.agents(), await client._link.store()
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
        await _say_what_else_waits(store, served={queue for row in rows for queue in row.queues})


async def _say_what_else_waits(store: Store, served: set[str]) -> None:
    for team in await Registry(store).named_teams():
        if any((held := await held_back(store, team.name)).values()):
            say(f"{team.name} holds back {held['normal']} normal and {held['low']} low tasks.")
        for agent in team.agents():
            if agent.queue not in served and (queue := await backlog_of_agent(store, agent.queue)).waiting:
                waits = f"a backlog of {queue.waiting}, the oldest for {queue.oldest_wait:.0f} s"
                say(f"{agent.name} of {team.name} has no worker, and {waits}.")


@command
async def add(team: TeamName, service_id: str, nats: Nats = None) -> None:
    """Add an agent that a worker serves, or bring back a member that was removed."""
    async with Client(nats) as client:
        member = await add_service(await client._link.store(), team, service_id)
    say(f"{member.name} is a member of {team}.")


@command
async def remove(team: TeamName, name: str, nats: Nats = None) -> None:
    """Remove a member. The work that it was given finishes."""
    async with Client(nats) as client:
        member = await remove_member(await client._link.store(), team, name)
    say(f"{member.name} is no longer a member of {team}.")


@command
async def show(team: TeamName, as_json: AsJson = False, nats: Nats = None) -> None:
    """List a team's members."""
    async with Client(nats) as client:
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
    table = [
        (r["name"], r["kind"], "-" if r["replicas"] is None else r["replicas"], _listed(r["tools"]), r["role"][:80])
        for r in rows
    ]
    print_rows(rows, as_json, "NAME, KIND, REPLICAS, TOOLS, ROLE", table, "")


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "-"


COMMANDS: dict[str, Callable[..., None]] = {"add": add, "remove": remove, "show": show}
