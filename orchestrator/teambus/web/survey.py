"""How things stand now: each team's members, who is alive, and what waits in the queues."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
from msgspec import Struct

from teambus.local.loop import first_error
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.ids import team_keys, token
from teambus_protocol.schema.teams import Member, TeamSpec
from teambus_protocol.storage.registry import Registry

T = TypeVar("T")


class Depth(Struct, frozen=True):
    waiting: int = 0
    held: int = 0
    """Delivered, and not yet acknowledged."""


class MemberView(Struct, frozen=True, kw_only=True):
    name: str
    role: str
    tools: list[str] = []
    remote: bool = False
    replicas: int = 0
    load: int = 0
    queue: Depth = Depth()
    kind: str | None = None
    """Set for a nested team, as are its `members`."""
    members: "list[MemberView]" = []


class TeamView(Struct, frozen=True):
    name: str
    kind: str
    private: bool
    served: bool
    """A coordinator is up."""
    inbox: Depth
    members: list[MemberView]


class Shared(Generic[T]):
    """One reading serves every tab and scraper for a while. A slow one lasts longer, so it cannot hog the bus."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read, self._lock = read, anyio.Lock()
        self._good_until = -math.inf
        self._value: T

    async def get(self) -> T:
        async with self._lock:
            if (started := time.monotonic()) > self._good_until:
                self._value = await self._read()
                now = time.monotonic()
                self._good_until = now + min(max(0.5, 3 * (now - started)), 5)
            return self._value


async def survey(store: Store) -> list[TeamView]:
    names, registry, workers = store.names, Registry(store), await presence.workers(store.bus)

    async def depth(stream: str, name: str, subjects: str) -> Depth:
        if info := await store.api(f"CONSUMER.INFO.{stream}.{names.consumer(name)}"):
            return Depth(info.num_pending, info.num_ack_pending)
        # A queue has no consumer until it is first served, and work waits in it all the same.
        info = await store.api(f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
        return Depth(sum(info.state.get("subjects", {}).values()) if info else 0)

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
            queue=await depth(names.turns, member.queue, names.turns_of(member.queue)),
        )

    async def team_view(stored: TeamSpec) -> TeamView | None:
        served = await presence.has_coordinator(store.bus, stored.name)
        if stored.private and not served:  # Its script has ended, and nothing can start it again.
            return None
        team = await registry.team(stored.name)
        inbox = await depth(names.inboxes, token(team.name), names.inbox(team_keys(team.name)))
        members = await members_of(team)
        return TeamView(team.name, team.kind, team.private, served, inbox, members)

    with first_error():
        views = await anyio.amap(team_view, [roster.defined for roster in await registry.rosters()])
    return sorted(filter(None, views), key=lambda team: (team.private, team.name))
