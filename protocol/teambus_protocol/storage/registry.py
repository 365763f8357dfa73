"""The stored definitions of teams and agents."""

import time
from collections.abc import Callable

import anyio
from msgspec.structs import replace

from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import AgentUnavailable, InvalidInput, TeamUnavailable
from teambus_protocol.schema.ids import agent_id, service_queue
from teambus_protocol.schema.limits import CLEAN_UP_SECONDS
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.teams import AgentInfo, Member, TeamSpec, remote_stand_in_refused
from teambus_protocol.storage.content import pack, unpack

FETCH_SECONDS = 3.0


class Roster(Wire, frozen=True):
    """A team as its code defines it, and what has been changed live since."""

    defined: TeamSpec
    added: tuple[Member, ...] = ()
    removed: tuple[Member, ...] = ()
    guests: tuple[str, ...] = ()
    started: float = 0
    longest_deadline: float = 0
    """Of its earlier definitions, whose turns may still be about."""

    def current(self) -> TeamSpec:
        members = {member.id: member for member in self.defined.members + self.added}
        gone = {member.id for member in self.removed}
        present = tuple(member for member in members.values() if member.id not in gone)
        return replace(self.defined, members=present, former=self.removed, guests=self.guests)

    def deadline_of_any_turn(self) -> float:
        clean_up = CLEAN_UP_SECONDS if self.defined.has_workflow() else 0
        return max(self.longest_deadline, self.defined.limits.deadline, clean_up)

    def adding(self, member: Member) -> "Roster":
        if member.id == self.defined.default.id and member.queue != self.defined.default.queue:
            raise InvalidInput(f"{member.name!r} is the name of the team's default agent. Give the newcomer another.")
        for namesake in (self.defined.member(member.id), self.current().anyone(member.id)):
            if namesake and self.defined.would_lose_hooks(namesake, member):
                raise remote_stand_in_refused(self.defined.name, namesake.name)
        return replace(self, added=(*_without(self.added, member), member), removed=_without(self.removed, member))

    def restoring(self, member: Member) -> "Roster":
        return replace(self, removed=_without(self.removed, member))

    def removing(self, member: Member) -> "Roster":
        team = self.current()
        if member.id == team.default.id:
            raise InvalidInput(f"{member.name!r} cannot be removed: every session of {team.name!r} falls back to it.")
        if team.has_leader and len(team.members) == 2:
            raise InvalidInput(f"{member.name!r} is the last member of {team.name!r}. Add another before removing it.")
        return replace(self, added=_without(self.added, member), removed=(*_without(self.removed, member), member))


def _without(members: tuple[Member, ...], member: Member) -> tuple[Member, ...]:
    """A remote agent is the same member under whichever name it was known by."""
    return tuple(m for m in members if m.id != member.id and not (member.queue and m.queue == member.queue))


class Registry:
    def __init__(self, store: Store) -> None:
        self._store, self._names = store, store.names

    async def roster(self, name: str) -> Roster:
        """The team, with what its workers have said of themselves since it was defined."""
        return await self._informed(await self.stored_roster(name))

    async def stored_roster(self, name: str) -> Roster:
        stored = await self._store.last(self._names.registry, self._names.team(name))
        if stored is None:
            known = ", ".join(sorted(team.name for team in await self.named_teams()))
            remedy = f"Its teams are: {known}." if known else "It has no teams yet: start one with `teambus up APP`."
            raise TeamUnavailable(f"The bus knows no team {name!r}. {remedy}")
        roster: Roster = await unpack(self._store, stored.data, Roster)
        return roster

    async def team(self, name: str) -> TeamSpec:
        return (await self.roster(name)).current()

    async def rosters(self) -> list[Roster]:
        scan = self._store.scan(self._names.registry, self._names.team(None))
        return [await unpack(self._store, stored.data, Roster) async for stored in scan]

    async def named_teams(self) -> list[TeamSpec]:
        return [roster.current() for roster in await self.rosters() if not roster.defined.private]

    async def change(self, name: str, change: Callable[[Roster | None], Roster]) -> Roster:
        subject = self._names.team(name)
        while True:
            stored = await self._store.last(self._names.registry, subject)
            before = await self._informed(await unpack(self._store, stored.data, Roster)) if stored else None
            after = change(before)
            data = await pack(self._store, after, "registry.teams", lasting=True)
            try:
                await self._store.append_after(self._names.registry, subject, data, stored.seq if stored else 0)
            except Conflict:
                continue
            await self._store.bus.publish(self._names.registry_changed())
            return after

    async def amend(self, name: str, change: Callable[[Roster], Roster]) -> Roster:
        known = await self.roster(name)
        return await self.change(name, lambda latest: change(latest or known))

    async def agent(self, queue: str) -> AgentInfo | None:
        """What the queue's worker said when it last started."""
        stored = await self._store.last(self._names.registry, self._names.agent(queue))
        return await unpack(self._store, stored.data, AgentInfo) if stored else None

    async def announce(self, queue: str, info: AgentInfo) -> None:
        stored = await self._store.last(self._names.registry, self._names.agent(queue))
        is_current = stored and codec.version_of(stored.data) == codec.VERSION
        if not (stored and is_current and info == await unpack(self._store, stored.data, AgentInfo)):
            data = await pack(self._store, info, "registry.agents", lasting=True)
            await self._store.append(self._names.agent(queue), data)
            await self._store.bus.publish(self._names.registry_changed())

    async def has_old_definitions(self) -> bool:
        """Whether any team or agent was last stored by an earlier format."""
        for subjects in (self._names.team(None), self._names.agent(ALL)):
            async for stored in self._store.scan(self._names.registry, subjects):
                if codec.version_of(stored.data) < codec.VERSION:
                    return True
        return False

    async def _informed(self, roster: Roster) -> Roster:
        added, removed = await self._inform(roster.added), await self._inform(roster.removed)
        return replace(roster, defined=await self._inform_team(roster.defined), added=added, removed=removed)

    async def _inform_team(self, team: TeamSpec) -> TeamSpec:
        return replace(team, members=await self._inform(team.members))

    async def _inform(self, members: tuple[Member, ...]) -> tuple[Member, ...]:
        informed, taken = [], {member.id for member in members}
        for member in members:
            if member.team:
                member = replace(member, team=await self._inform_team(member.team))
            elif info := await self.agent(member.queue):
                member = replace(member, tools=info.tool_descriptions)
                if member.service_id or member.describes_itself:
                    member = described_by(info, member)
                if member.service_id and agent_id(info.name) not in taken - {member.id}:
                    member = replace(member, name=info.name, id=agent_id(info.name))
                    taken.add(member.id)
            informed.append(member)
        return tuple(informed)


def described_by(info: AgentInfo, member: Member) -> Member:
    """Colleagues are told of an agent's role, or failing that how its instructions begin."""
    role = info.role or " ".join(info.instructions.split())[:200]
    return replace(
        member, role=role, tools=info.tool_descriptions, examples=tuple(info.examples), steerable=info.steerable
    )


async def agent_info(store: Store, queue: str) -> AgentInfo | None:
    """The stored description of a queue's agent, with the number of its live replicas."""
    replicas = sum(queue in worker.queues for worker in await presence.workers(store.bus))
    info = await Registry(store).agent(queue)
    return info and replace(info, replicas=replicas)


async def fetch_info(store: Store, service_id: str) -> AgentInfo:
    """Waits a moment for a worker that is still starting."""
    give_up = time.monotonic() + FETCH_SECONDS
    while not ((info := await agent_info(store, service_queue(service_id))) and info.replicas):
        if time.monotonic() > give_up:
            raise AgentUnavailable(
                f"No worker serves {service_id!r} on this bus. Start one with `teambus worker FILE.py:AGENT`; "
                "`teambus agents` lists those that are up."
            )
        await anyio.sleep(0.1)
    return info
