"""How things stand now: each team's members, who is alive, and what waits in the queues."""

import anyio
from msgspec import Struct

from teambus.local.loop import first_error
from teambus_protocol.bus import presence
from teambus_protocol.bus.backlog import Backlog, backlog, backlog_of_agent, held_back
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.ids import team_keys, token
from teambus_protocol.schema.model_state import ModelState
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.storage.registry import Registry


class MemberView(Struct, frozen=True, kw_only=True):
    name: str
    role: str
    tools: list[str] = []
    remote: bool = False
    replicas: int = 0
    load: int = 0
    slots: int = 0
    slots_in_use: int = 0
    models: list[ModelState] = []
    """As each replica finds them."""
    queue: Backlog = Backlog()
    kind: str | None = None
    """Set for a nested team, as are its `members`."""
    members: "list[MemberView]" = []


class TeamView(Struct, frozen=True):
    name: str
    kind: str
    private: bool
    served: bool
    """A coordinator is up."""
    inbox: Backlog
    members: list[MemberView]
    held_back: dict[str, int]


async def survey(store: Store) -> list[TeamView]:
    names, registry, workers = store.names, Registry(store), await presence.workers(store.bus)

    async def members_of(team: TeamSpec) -> list[MemberView]:
        members = (*team.members, *([team.reasoning.member] if team.reasoning else ()))
        return [await member_view(member) for member in members]

    async def member_view(member: Member) -> MemberView:
        if inner := member.team:
            return MemberView(name=member.name, role=member.role, kind=inner.kind, members=await members_of(inner))
        serving = [worker for worker in workers if member.queue in worker.queues]
        return MemberView(
            name=member.name,
            role=member.role,
            tools=list(member.tools),
            remote=member.service_id is not None,
            replicas=len(serving),
            load=sum(worker.load for worker in serving),
            slots=sum(worker.concurrency for worker in serving),
            slots_in_use=sum(worker.slots_in_use for worker in serving),
            models=[model for worker in serving for model in worker.models],
            queue=await backlog_of_agent(store, member.queue),
        )

    async def team_view(stored: TeamSpec) -> TeamView | None:
        served = await presence.has_coordinator(store.bus, stored.name)
        if stored.private and not served:  # Its script has ended, and nothing can start it again.
            return None
        team = await registry.team(stored.name)
        inbox = await backlog(store, names.inboxes, names.consumer(token(team.name)), names.inbox(team_keys(team.name)))
        members = await members_of(team)
        return TeamView(team.name, team.kind, team.private, served, inbox, members, await held_back(store, team.name))

    with first_error():
        views = await anyio.amap(team_view, [roster.defined for roster in await registry.rosters()])
    return sorted(filter(None, views), key=lambda team: (team.private, team.name))
