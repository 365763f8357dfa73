"""Storing a team's definition when it starts."""

import time
from collections.abc import Callable, Iterator

import anyio
from msgspec.structs import replace

from teambus.coordinator.reindex import build_index
from teambus.coordinator.triggers.releases import bring_in_line, check_subjects, drop_notices
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.streams import ensure_streams
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.spending import GIVE_A_PRICE
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.registry import Registry, Roster, agent_info, fetch_info
from teambus_protocol.storage.upgrade import take_over
from teambus_protocol.telemetry.logs import log


async def define(store: Store, team: TeamSpec, *, reset: bool) -> None:
    """The code's definition replaces the stored one. Changes that were made live are applied again."""
    await ensure_streams(store)
    await take_over(store, store.names.inboxes)
    await ensure_streams(store, update=True)
    if not await Index(store).is_built():
        await build_index(store)
    await check_subjects(store, team.triggers)
    served: set[str] = set()
    stored = await store.last(store.names.registry, store.names.team(team.name))
    if stored and not reset:
        earlier = await Registry(store).roster(team.name)
        if earlier.guests or any(not member.service_id for member in earlier.added):
            served = {queue for worker in await presence.workers(store.bus) for queue in worker.queues}

    def is_there(member: Member) -> bool:
        """An agent that a script added is gone when that script is."""
        return all(agent.service_id or agent.queue in served for agent in member.agents())

    def may_stay(added: Member) -> bool:
        replaced = team.member(added.id)
        return replaced is None or not (replaced is team.default or team.would_lose_hooks(replaced, added))

    def redefine(before: Roster | None) -> Roster:
        roster = Roster(team, started=time.time(), longest_deadline=before.deadline_of_any_turn() if before else 0)
        if before is None or reset:
            return roster
        defined = {member.queue or member.id for member in team.members[1:]}
        added = tuple(member for member in before.added if is_there(member) and may_stay(member))
        removed = tuple(member for member in before.removed if (member.queue or member.id) in defined)
        return replace(roster, added=added, removed=removed, guests=tuple(filter(served.__contains__, before.guests)))

    roster = await Registry(store).change(team.name, redefine)
    if stored or team.triggers:
        await bring_in_line(store, team.name)
    if stored and not team.notifies:
        await drop_notices(store, team.name)
    for was, members in (("added", roster.added), ("removed", roster.removed)):
        for member in members:
            remedy = "Start with --reset-team to undo that."
            log().warning(f"{member.name} was {was} while {team.name} ran, and still is. {remedy}")


def differences(live: TeamSpec, ours: TeamSpec) -> list[str]:
    """The parts in which two definitions of a team differ, by name."""
    options = [name for name in TeamSpec.__struct_fields__ if name not in ("members", "former", "guests")]
    differing = (name for name in options if getattr(live, name) != getattr(ours, name))
    found = ["its on_task_finished" if name == "notifies" else f"its {name.replace('_', ' ')}" for name in differing]
    # A remote member's name, role and tools are its worker's to say.
    theirs, mine = ({member.service_id or member.id: member for member in team.members} for team in (live, ours))
    for id in theirs | mine:
        first, second = theirs.get(id), mine.get(id)
        if not (first and second) or bool(first.team) != bool(second.team):
            found.append(f"the member {id}")
        elif first.team and second.team:
            found += (f"{id}: {part}" for part in differences(first.team, second.team))
        elif (
            not (first.service_id or first.describes_itself)
            and replace(first, tools=second.tools, code=first.code or second.code) != second
        ):
            found.append(f"the member {id}")
    return found


async def meet_remote_agents(store: Store, team: TeamSpec, *, insist: bool) -> dict[str, str]:
    """The names of the remote members, by service id.

    Work for one that is down waits for it. One that the bus has never seen is an error if we `insist`.
    """
    names: dict[str, str] = {}

    async def meet(service_id: str, queue: str) -> None:
        info = await agent_info(store, queue)
        if info is None and insist:
            info = await fetch_info(store, service_id)
        if info:
            names[service_id] = info.name
            check_prices(team, {queue}, info.name, info.unpriced.copy)
        if not (info and info.replicas):
            log().warning("no worker serves a remote member yet; its work will wait", agent=service_id, team=team.name)

    await anyio.gather(*(meet(member.service_id, member.queue) for member in team.agents() if member.service_id))
    ids = [agent_id(names.get(member.service_id or "", member.name)) for member in team.members]
    if twice := next((id for id in ids if ids.count(id) > 1), None):
        raise InvalidInput(
            f"A remote member of {team.name!r} is called {twice!r}, and so is another member. Rename one."
        )
    return names


def check_prices(team: TeamSpec, queues: set[str], agent_name: str, unpriced: Callable[[], list[str]]) -> None:
    """Refuses a cost limit that could not be kept."""
    if queues.intersection(_queues_with_cost_limit(team)) and (models := unpriced()):
        raise InvalidInput(
            f"{agent_name!r} works under a limit on cost, and the price of {models[0]!r} is unknown. {GIVE_A_PRICE}"
        )


def _queues_with_cost_limit(team: TeamSpec) -> Iterator[str]:
    if team.limits.needs_prices:
        yield from (agent.queue for agent in team.agents())
    for member in team.members:
        yield from _queues_with_cost_limit(member.team) if member.team else ()
