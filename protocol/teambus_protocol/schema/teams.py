"""Teams and agents as data: all that a coordinator or a client knows of them."""

from msgspec import Struct

from teambus_protocol.schema.errors import InvalidInput, NotFound
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.limits import Limits
from teambus_protocol.schema.messages import Json, Wire
from teambus_protocol.schema.triggers import TriggerSpec

LEADER = "leader"
Path = tuple[str, ...]
"""The member ids that lead from the top team down to a team nested in it."""


class AgentInfo(Struct, frozen=True, kw_only=True):
    """What an agent tells the bus about itself."""

    name: str
    service_id: str = ""
    role: str = ""
    instructions: str = ""
    model: str = ""
    tools: list[str] = []
    tool_descriptions: dict[str, str] = {}
    replicas: int = 0
    examples: list[str] = []
    unpriced: list[str] = []
    """Its models whose price is unknown."""
    steerable: bool = False
    """It has a model, which can be shown a message in the middle of a task."""


class Member(Wire, frozen=True):
    name: str
    id: str
    queue: str = ""
    """Where its turns go. A team has none."""
    role: str = ""
    tools: dict[str, str] = {}
    service_id: str | None = None
    """Set for an agent that is served to the whole bus."""
    team: "TeamSpec | None" = None
    examples: tuple[str, ...] = ()
    """Requests that this member should get."""
    code: str = ""
    """A digest of a local agent's definition."""
    context_keys: tuple[str, ...] | None = None
    """The only keys of the session's context that it gets, or may change."""
    describes_itself: bool = False
    """Only its worker can tell its role and examples."""
    steerable: bool = False

    @property
    def is_remote(self) -> bool:
        """Whether its tools run in code that is not the team's: it is a service, or an agent that speaks A2A."""
        return bool(self.service_id) or self.describes_itself

    def all_examples(self) -> tuple[str, ...]:
        """A team that has none of its own stands for its members'."""
        inner = self.team.members if self.team else ()
        return self.examples or tuple(example for member in inner for example in member.all_examples())

    def all_tools(self) -> dict[str, str]:
        return {name: about for agent in self.agents() for name, about in agent.tools.items()}

    def agents(self) -> "list[Member]":
        return self.team.agents() if self.team else [self]


class Colleague(Wire, frozen=True):
    """A member as the other members know it."""

    id: str
    name: str
    role: str = ""
    service_id: str | None = None


class PolicySpec(Wire, frozen=True):
    ban_message: str = "This message is not allowed."
    checks_input: bool = False
    checks_output: bool = False
    auto_ban: bool = False
    rewrites_input: bool = False
    rewrites_output: bool = False


class Sharing(Wire, frozen=True):
    """What a leader and its members are told of each other."""

    brief: bool = False
    interactions: bool = False
    information_tool: bool = False
    member_tools: bool = True


class Reasoning(Wire, frozen=True):
    member: Member
    min_steps: int
    max_steps: int


def remote_stand_in_refused(team: str, member: str) -> InvalidInput:
    return InvalidInput(
        f"The hooks of {team!r} hold for {member!r}, and could not for a remote agent in its place. "
        "Use a local agent, or add the remote one as a member with another name."
    )


class TeamSpec(Wire, frozen=True):
    name: str
    kind: str
    members: tuple[Member, ...]
    """The first is the default agent: the triage agent, or the leader."""
    former: tuple[Member, ...] = ()
    """Removed members, which finish the work that they were given."""
    guests: tuple[str, ...] = ()
    """Queues of the agents that the team's script serves for single sessions."""
    workers_stay: bool = False
    strict_routing: bool = False
    sharing: Sharing = Sharing()
    reasoning: Reasoning | None = None
    member_timeout: float | None = None
    output_schema: Json | None = None
    policy: PolicySpec = PolicySpec()
    limits: Limits = Limits()
    private: bool = False
    relays: bool = False
    """A worker's answer is final, and the next task starts at triage."""
    role: str = ""
    examples: tuple[str, ...] = ()
    has_leader: bool = False
    """The first member is the team's own, and cannot do without the others."""
    hooks: tuple[str, ...] = ()
    """Their names. They hold for its local members at any depth."""
    triggers: tuple[TriggerSpec, ...] = ()
    notifies: bool = False
    """It has `on_task_finished`, so a notice is stored for each task that ends."""

    @property
    def default(self) -> Member:
        return self.members[0]

    def member(self, id: str) -> Member | None:
        return next((member for member in self.members if member.id == id), None)

    def anyone(self, id: str) -> Member | None:
        """A member, present or former."""
        return next((member for member in self.members + self.former if member.id == id), None)

    def named(self, name: str) -> Member:
        found = self.member(agent_id(name)) or next((m for m in self.members if m.service_id == name), None)
        if found is None:
            names = ", ".join(member.name for member in self.members)
            raise NotFound(f"The team {self.name!r} has no member {name!r}. Its members are: {names}.")
        return found

    @property
    def is_workflow(self) -> bool:
        return self.kind == "workflow"

    def has_workflow(self) -> bool:
        """Whether it is a workflow, or has one among its members at any depth."""
        return self.is_workflow or any(member.team and member.team.has_workflow() for member in self.members)

    def at(self, path: Path) -> "TeamSpec | None":
        if not path:
            return self
        member = self.anyone(path[0])
        return member.team.at(path[1:]) if member and member.team else None

    def hooks_at(self, path: Path) -> tuple[str, ...]:
        """Those of this team, and of each nested one down to that at `path`."""
        teams = (self.at(path[:depth]) for depth in range(len(path) + 1))
        return tuple(name for team in teams if team for name in team.hooks)

    def all_hooks(self) -> set[str]:
        nested = (member.team.all_hooks() for member in self.members + self.former if member.team)
        return set(self.hooks).union(*nested)

    def would_lose_hooks(self, member: Member, stand_in: Member) -> bool:
        """Whether work that the team's hooks hold for would go to a remote agent, where they cannot."""
        has_hooks = bool(self.hooks or (member.team and member.team.all_hooks()))
        return has_hooks and not member.is_remote and stand_in.is_remote

    def agents(self) -> list[Member]:
        """Every agent in the tree."""
        reasoner = [self.reasoning.member] if self.reasoning else []
        return reasoner + [agent for member in self.members for agent in member.agents()]
