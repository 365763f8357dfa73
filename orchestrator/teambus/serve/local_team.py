"""A team in the script that starts it: launched on first use, and stopped at `close` or at exit."""

import atexit
import contextlib
import os
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import anyio
from msgspec.structs import replace

from teambus.client import locate
from teambus.client.link import Link
from teambus.client.session import SessionBackend
from teambus.local.background import Bridge
from teambus.local.jobs import WorkerJob
from teambus.serve.launch import Launch, Options
from teambus.serve.plan import Plan
from teambus.teams.agents import AnyAgent, RemoteDefinition
from teambus.teams.base import TeamDefinition
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import agent_id, new_id
from teambus_protocol.schema.teams import Member

T = TypeVar("T")
_running: dict["LocalTeam", int] = {}
_starting: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
os.register_at_fork(after_in_child=_starting.clear)


class LocalTeam(SessionBackend):
    """Call these methods from the background thread. From other threads, use `run` or `iterate`."""

    def __init__(self, team: TeamDefinition) -> None:
        self._team = team
        self.bridge, self.pid = Bridge(), os.getpid()
        self.launch: Launch | None = None
        self._replaced = False
        """A newer team of our name serves in our place. We keep our link, for whoever still waits on it."""
        self.changing = anyio.Lock()
        self._guests: dict[AnyAgent, Member] = {}

    @property
    def name(self) -> str:
        return self._team.name

    async def run(self, call: Coroutine[Any, Any, T]) -> T:
        return await self.bridge.run(call)

    def iterate(self, items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        return self.bridge.iterate(items)

    async def link(self) -> Link:
        if self._replaced and (successor := self._namesake(Options())):
            return await successor.link()
        return (self.launch if self.launch and not self._replaced else await self.start(Options())).link

    async def check_access(self, key: str, session_id: str) -> None:
        """A team's own script may use all its sessions."""

    async def start(self, options: Options) -> Launch:
        """Takes the place of a team of the same name in this process, as when a notebook's cell is run again."""
        async with self.changing, _starting.setdefault(self._team.name, anyio.Lock()):
            if self.launch is None or self._replaced:
                launch, before = Launch(Plan(self._team), options), self.launch
                if (namesake := self._namesake(options)) and namesake.launch:
                    namesake._replaced = True
                    await namesake.launch.stop_serving()
                await launch.start()
                self.launch, self._replaced, _running[self] = launch, False, os.getpid()
                if before:
                    await before.stop()
            assert self.launch
            return self.launch

    def _namesake(self, options: Options) -> "LocalTeam | None":
        """Another team in this process that serves a team of our name, on the bus that we would use."""
        bus = locate.find_bus(options.url)
        for other, owner in _running.items():
            serves = other is not self and other.launch and not other._replaced and owner == os.getpid()
            if serves and other._team.name == self._team.name and other.launch and other.launch.settings == bus:
                return other
        return None

    async def stop(self) -> None:
        async with self.changing:
            launch, self.launch = self.launch, None
            if launch:
                del _running[self]
                self._guests.clear()
                await launch.stop()

    async def serve(self, agent: AnyAgent) -> Member:
        if isinstance(agent, RemoteDefinition):
            return await super().serve(agent)
        if not isinstance(agent, AnyAgent):
            raise InvalidInput(f"A member can be pointed only at an agent, not at {type(agent).__name__}.")
        launch = await self.start(Options())
        async with self.changing:
            if agent not in self._guests:
                served = Plan(self._team).queue(("",), new_id())
                await launch.serve_guest(WorkerJob(agent, (served._replace(private=True),)))
                member = Member(agent.name, agent_id(agent.name), served.name, steerable=agent.info().steerable)
                self._guests[agent] = replace(member, describes_itself=agent.describes_itself)
            return self._guests[agent]


@atexit.register
def _stop_all() -> None:
    for other, owner in list(_running.items()):
        if owner == os.getpid():  # A fork of the script has the list, and not the thread.
            with contextlib.suppress(KeyboardInterrupt):
                other.bridge.run_blocking(other.stop())
