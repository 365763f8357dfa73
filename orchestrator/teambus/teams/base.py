"""What every definition of a team has."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeAlias, TypedDict

from teambus.core.kinds.base import Kind
from teambus.teams.agents import AnyAgent
from teambus.teams.policy import Policy
from teambus.teams.triggers import Trigger, check_takes_one, check_triggers
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import agent_id, new_id
from teambus_protocol.schema.limits import Limits, check_examples, check_id
from teambus_protocol.schema.results import Output, Result, TypeOf
from teambus_protocol.schema.teams import Member, Path, TeamSpec
from teambus_worker.agent.output import OutputType
from teambus_worker.models.choice import ModelChoice
from teambus_worker.tools.hooks import Hook, check_hooks

Joinable: TypeAlias = "AnyAgent | TeamDefinition"
Describe = Callable[[Joinable, Path], Member]


class TeamOptions(TypedDict, Generic[Output], total=False):
    """What every team takes."""

    role: str | None
    """What a leader is told of this team, when it is a member of another."""
    examples: Iterable[str]
    """Requests that this team should get, when it is a member of another. By default, its members'."""
    output_type: TypeOf[Output]
    """A dataclass, msgspec or pydantic type that the team's answers must have."""
    limits: Limits | None
    policy: Policy | None
    hooks: Iterable[Hook] | None
    """Functions `async def fn(call, ctx, run)` that surround each tool call and step of its local members."""
    summary_model: ModelChoice
    """Writes the summaries of earlier tasks. By default each agent's own model writes those that it reads."""
    on_agent_changed: Callable[[Event], Any] | None
    """Called, best effort, with the event of each transfer and switch."""
    triggers: Iterable[Trigger] | None
    """Each `Schedule` or `Subscription` submits tasks by itself while the team is up."""
    on_task_finished: Callable[[Result], Any] | None
    """Called at least once with the result of every task, and again until it returns. No task waits for it."""
    processes: bool
    """With False the agents run in this process, and so share its live objects."""


class TeamDefinition(Generic[Output]):
    """A team's name is its identity on the bus. Without one it is private to its script."""

    _kind: Kind

    def __init__(
        self,
        members: Iterable[Joinable],
        *,
        name: str | None = None,
        role: str | None = None,
        examples: Iterable[str] = (),
        output_type: Any = None,
        limits: Limits | None = None,
        policy: Policy | None = None,
        hooks: Iterable[Hook] | None = None,
        summary_model: ModelChoice = None,
        on_agent_changed: Callable[[Event], Any] | None = None,
        triggers: Iterable[Trigger] | None = None,
        on_task_finished: Callable[[Result], Any] | None = None,
        processes: bool = True,
    ) -> None:
        self._named = name is not None
        self.name = f"team-{new_id()}" if name is None else check_id("team's name", name)
        self.role, self.output_type, self.processes = role, output_type, processes
        self.examples = check_examples(self.name, examples)
        self.on_agent_changed = on_agent_changed
        self.summary_model = summary_model
        self.limits: Limits = getattr(self, "limits", Limits()) if limits is None else limits
        self.policy: Policy = getattr(self, "policy", Policy()) if policy is None else policy
        self.hooks: Iterable[Hook] = getattr(self, "hooks", ()) if hooks is None else hooks
        self.triggers: Iterable[Trigger] = getattr(self, "triggers", ()) if triggers is None else triggers
        self.on_task_finished = on_task_finished
        if output_type is not None:
            OutputType(output_type)
        self._members = as_list(members)
        self._check(self._members)

    def __setattr__(self, name: str, value: object) -> None:
        if (kind := {"limits": Limits, "policy": Policy}.get(name)) and not isinstance(value, kind):
            raise InvalidInput(f"{name}= takes a {kind.__name__}(...), not {type(value).__name__}.")
        if name == "on_task_finished":
            check_takes_one("on_task_finished=", "the result", value)
        if name == "triggers":
            value = check_triggers(self.name, value)
        super().__setattr__(name, check_hooks(self.name, value) if name == "hooks" else value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def _label(self) -> str:
        """An unnamed team is called after its members, so that every process that loads it calls it the same."""
        return self.name if self._named else "_".join(["team", *(agent_id(label_of(m)) for m in self._members[:2])])

    def _describe(self, describe: Describe, path: Path) -> TeamSpec:
        """The team's members and options, as they are stored."""
        return TeamSpec(self.name, self._kind.name, tuple(describe(member, path) for member in self._members))

    def _typed(self, result: Result) -> Result:
        return result

    def _check(self, members: list[Joinable]) -> None:
        if not members:
            raise InvalidInput("A team needs at least one member.")
        seen: dict[str, str] = {}
        for member in members:
            if not isinstance(member, AnyAgent | TeamDefinition):
                raise InvalidInput(f"{member!r} cannot be a member: it is neither an agent nor a team.")
            if isinstance(member, TeamDefinition) and (member is self or member._holds(self)):
                raise InvalidInput(f"A team cannot contain itself, and {member.name!r} would make a cycle.")
            if (id := agent_id(label := label_of(member))) in seen:
                raise InvalidInput(f"The members {seen[id]!r} and {label!r} have the same id, {id!r}. Rename one.")
            seen[id] = label

    def _holds(self, team: "TeamDefinition") -> bool:
        nested = [member for member in self._members if isinstance(member, TeamDefinition)]
        return any(member is team or member._holds(team) for member in nested)

    def _name_after(self, variable: str) -> None:
        if not self._named:
            self.name, self._named = variable, True


def as_list(members: Iterable[Joinable]) -> list[Joinable]:
    if not isinstance(members, Iterable) or isinstance(members, str):
        raise InvalidInput(f"A team's members must be a list, not {members!r}.")
    return list(members)


def label_of(member: Joinable) -> str:
    return member._label if isinstance(member, TeamDefinition) else member.name
