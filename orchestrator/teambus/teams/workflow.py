"""A team whose leader is the user's code."""

import inspect
from collections.abc import Iterable
from typing import Unpack

from teambus.core.kinds import BUILT_IN
from teambus.teams.base import Describe, Joinable, TeamDefinition, TeamOptions, label_of
from teambus.teams.leader import check_led
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.results import Output
from teambus_protocol.schema.teams import Path, TeamSpec
from teambus_worker.workflow.leader import WorkflowFunction, WorkflowLeader


class WorkflowDefinition(TeamDefinition[Output]):
    """A team led by `async def fn(message, ctx)`, which returns the answer.

    After a crash or a deploy, `fn` runs again from its start, and each finished step of `ctx` gives its stored result.

    Also takes `role`, `examples`, `output_type`, `limits`, `policy`, `hooks`, `summary_model`, `on_agent_changed`,
    `triggers`, `on_task_finished` and `processes`.
    """

    _kind = BUILT_IN["workflow"]

    def __init__(
        self,
        fn: WorkflowFunction,
        members: Iterable[Joinable] = (),
        *,
        name: str | None = None,
        **options: Unpack[TeamOptions[Output]],
    ) -> None:
        WorkflowLeader(fn, {})
        super().__init__(members, name=name, **options)
        self.fn = fn
        if self.role is None:
            about = inspect.getdoc(fn) if inspect.isroutine(fn) else None
            self.role = about.partition("\n")[0] if about else "A workflow."

    @property
    def members(self) -> list[Joinable]:
        return list(self._members)

    @property
    def _label(self) -> str:
        return self.name if self._named else getattr(self.fn, "__name__", "workflow")

    def _check(self, members: list[Joinable]) -> None:
        if members:
            super()._check(members)
            check_led(members)

    def _describe(self, describe: Describe, path: Path) -> TeamSpec:
        typed = {agent_id(label_of(member)): getattr(member, "output_type", None) for member in self._members}
        leader = WorkflowLeader(self.fn, {id: annotation for id, annotation in typed.items() if annotation})
        return TeamSpec(self.name, self._kind.name, tuple(describe(each, path) for each in (leader, *self._members)))
