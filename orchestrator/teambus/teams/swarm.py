"""Teams whose agents transfer the conversation to each other."""

from collections.abc import Iterable
from typing import Literal, Unpack

from msgspec.structs import replace

from teambus.core.kinds.base import Kind
from teambus.core.kinds.hub import Hub
from teambus.core.kinds.swarm import Swarm
from teambus.teams.agents import AnyAgent
from teambus.teams.base import Describe, Joinable, TeamDefinition, TeamOptions, as_list
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.results import Output
from teambus_protocol.schema.teams import Path, TeamSpec


class SwarmDefinition(TeamDefinition[Output]):
    """Any agent transfers to any other, through a tool that returns that agent or a `Transfer`.

    A new session starts at the first agent, and the last speaker stays active. Also takes `role`, `examples`,
    `output_type`, `limits`, `policy`, `hooks`, `summary_model`, `on_agent_changed`, `triggers`,
    `on_task_finished` and `processes`.
    """

    _kind: Kind = Swarm()

    def __init__(
        self, agents: Iterable[AnyAgent], *, name: str | None = None, **options: Unpack[TeamOptions[Output]]
    ) -> None:
        super().__init__(agents, name=name, **options)

    @property
    def agents(self) -> list[Joinable]:
        return list(self._members)

    def _check(self, members: list[Joinable]) -> None:
        super()._check(members)
        if any(isinstance(member, TeamDefinition) for member in members):
            raise InvalidInput("A swarm's members must be agents. To have a team as a member, use Team(members=[...]).")


class HubDefinition(SwarmDefinition[Output]):
    """A triage agent transfers each request to a worker, through tools that the team provides.

    Args:
        after_worker: When a worker answers without transferring, "return" has triage give the final answer.
            "relay" makes the worker's answer final, and the next task starts at triage. "stay" makes it final too,
            and keeps that worker active.
        strict_routing: When triage answers a new request in prose, make it choose a worker.
    """

    _kind = Hub()

    def __init__(
        self,
        triage: AnyAgent,
        agents: Iterable[AnyAgent],
        *,
        name: str | None = None,
        after_worker: Literal["return", "relay", "stay"] = "return",
        strict_routing: bool = False,
        **options: Unpack[TeamOptions[Output]],
    ) -> None:
        if after_worker not in ("return", "relay", "stay"):
            raise InvalidInput(f'after_worker must be "return", "relay" or "stay", not {after_worker!r}.')
        TeamDefinition.__init__(self, [triage, *as_list(agents)], name=name, **options)
        self.after_worker, self.strict_routing = after_worker, strict_routing

    @property
    def triage(self) -> Joinable:
        return self._members[0]

    @property
    def agents(self) -> list[Joinable]:
        """The workers."""
        return self._members[1:]

    def _describe(self, describe: Describe, path: Path) -> TeamSpec:
        spec = replace(super()._describe(describe, path), strict_routing=self.strict_routing)
        return replace(spec, workers_stay=self.after_worker == "stay", relays=self.after_worker == "relay")
