"""Agents as a worker sees them: something with a name that can take a turn."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import agent_id
from teambus_protocol.schema.limits import check_count, check_examples, check_id
from teambus_protocol.schema.teams import AgentInfo
from teambus_protocol.schema.turns import Outcome
from teambus_worker.agent.active_turn import ActiveTurn
from teambus_worker.tools.base import Addressee
from teambus_worker.tools.hooks import Hook

DEFAULT_CONCURRENCY = 1000
TakeTurn = Callable[[ActiveTurn], Awaitable[Outcome]]


class LocalAgent(Addressee, ABC):
    """An agent whose code we have. It holds no state of any run."""

    describes_itself = False
    """Its role and examples are known only once it is open."""
    hooks: Sequence[Hook] = ()

    def __init__(
        self, name: str, role: str | None, examples: Iterable[str], service_id: str | None, concurrency: int
    ) -> None:
        if not check_id("agent's name", name).strip():
            raise InvalidInput("An agent's name cannot be blank.")
        check_count("concurrency", concurrency)
        self.name = name
        self.role = role
        self.examples = check_examples(name, examples)
        self.service_id = agent_id(name) if service_id is None else check_id("service_id", service_id)
        self.concurrency = concurrency

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def info(self) -> AgentInfo:
        return AgentInfo(name=self.name, service_id=self.service_id, role=self.role or "", examples=list(self.examples))

    def check(self) -> None:
        """Raises `InvalidInput` if the agent cannot start, so that this is known before any process does."""

    def unpriced(self) -> list[str]:
        """The ids of its models whose price is unknown."""
        return []

    async def abandon(self, note: str) -> None:
        """A turn that had kept this note was cancelled, or ran out of time. This may be called more than once."""

    @abstractmethod
    def opened(self) -> contextlib.AbstractAsyncContextManager[tuple[AgentInfo, TakeTurn]]:
        """Makes the agent ready for turns."""
