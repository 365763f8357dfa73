"""Changing who is in a running team."""

import contextlib
from typing import TYPE_CHECKING

from msgspec.structs import replace

from teambus.client.link import Link
from teambus.client.locate import find_bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import AgentUnavailable, InvalidInput
from teambus_protocol.schema.ids import agent_id, service_queue
from teambus_protocol.schema.teams import AgentInfo, Member
from teambus_protocol.storage.registry import Registry, described_by, fetch_info

if TYPE_CHECKING:
    from teambus.teams.agents import RemoteDefinition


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
