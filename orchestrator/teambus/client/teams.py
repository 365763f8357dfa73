"""Running teams: how they stand, and changing who is in them."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct
from msgspec.structs import replace

from teambus.client.link import Link
from teambus.client.locate import find_bus
from teambus.client.triggers import TriggerView, triggers_of
from teambus_protocol.bus import presence
from teambus_protocol.bus.backlog import Backlog, backlog, backlog_of_agent, held_back
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import AgentUnavailable, InvalidInput
from teambus_protocol.schema.ids import agent_id, service_queue, team_keys, token
from teambus_protocol.schema.limits import Quota
from teambus_protocol.schema.model_state import ModelState
from teambus_protocol.schema.teams import AgentInfo, Member, TeamSpec
from teambus_protocol.storage.registry import Registry, described_by, fetch_info

if TYPE_CHECKING:
    from teambus.teams.agents import RemoteDefinition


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
    triggers: list[TriggerView] = []
    quota: Quota | None = None

    def agents(self) -> Iterator[tuple[str, MemberView]]:
        """Yields every agent in the tree, with its path."""
        return _agents(self.members, "")


def _agents(members: list[MemberView], above: str) -> Iterator[tuple[str, MemberView]]:
    for member in members:
        if member.kind:
            yield from _agents(member.members, f"{above}{member.name}/")
        else:
            yield above + member.name, member


async def survey(store: Store) -> list[TeamView]:
    """Returns each team's members, who is alive, and what waits in the queues."""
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
        members, held = await members_of(team), await held_back(store, team.name)
        triggers = await triggers_of(store, team)
        return TeamView(
            team.name, team.kind, team.private, served, inbox, members, held, triggers, team.limits.per_user
        )

    try:
        views = await anyio.amap(team_view, [roster.defined for roster in await registry.rosters()])
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return sorted(filter(None, views), key=lambda team: (team.private, team.name))


async def add_service(store: Store, team: str, service_id: str) -> Member:
    registry = Registry(store)
    roster = await registry.roster(team)
    defined = roster.defined.member(agent_id(service_id))
    if defined and not defined.service_id and not roster.current().member(defined.id):
        await registry.amend(team, lambda latest: latest.restoring(defined))
        return defined
    # One that is added again keeps to the keys that it was given before.
    known = (*roster.added, *roster.removed, *roster.defined.members)
    keys = next((each.context_keys for each in known if each.service_id == service_id), None)
    member = await remote_member(store, service_id, keys)
    if (namesake := roster.current().member(member.id)) and namesake.queue != member.queue:
        raise InvalidInput(f"{team!r} already has another member called {namesake.name!r}. Remove that one first.")
    await registry.amend(team, lambda latest: latest.adding(member))
    return member


async def remove_member(store: Store, team: str, name: str) -> Member:
    registry = Registry(store)
    member = (await registry.team(team)).named(name)
    await registry.amend(team, lambda latest: latest.removing(member))
    return member


async def remote_member(store: Store, service_id: str, context_keys: tuple[str, ...] | None) -> Member:
    info = await fetch_info(store, service_id)
    member = Member(info.name, agent_id(info.name), service_queue(service_id), service_id=service_id)
    return described_by(info, replace(member, context_keys=context_keys))


async def meet(agent: "RemoteDefinition") -> AgentInfo:
    """Asks the bus about a remote agent, and gives it the name that its worker has."""
    if (settings := find_bus()) is None:
        raise AgentUnavailable(
            f"No worker serves {agent.service_id!r}, since no bus is up. Set NATS_URL to the bus that it is on."
        )
    async with contextlib.aclosing(Link(settings)) as link:
        info = await fetch_info(await link.store(), agent.service_id)
    agent.name = info.name
    return info
