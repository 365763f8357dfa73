"""The record of a call: something that a thread has begun, and whose result is not yet in its conversation.

A call runs code, gives a member work, or waits for a person or a time. Whichever it is, it has one id, which outlives
turns and retries, and it ends once.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from teambus_protocol.schema.messages import Excerpt, Json, Wire
from teambus_protocol.schema.results import MemberResponse
from teambus_protocol.schema.steps import FunctionStep
from teambus_protocol.schema.teams import Colleague

ANSWER = "answer"
"""The call id of the one call that a function agent or a remote agent makes while it has the conversation."""


class Approval(Struct, frozen=True, kw_only=True):
    """A tool call that waits for a person's decision."""

    id: str
    team: str
    session_id: str
    task_id: str
    agent_name: str
    tool: str
    arguments: Json
    call_id: str
    requested_at: float
    expires_at: float | None = None


class Question(Struct, frozen=True, kw_only=True):
    """A question that waits for a person's answer."""

    id: str
    team: str
    session_id: str
    task_id: str
    agent_name: str
    text: str
    asked_at: float


class Verdict(Wire, frozen=True):
    """How a wait ended: by a person's decision or answer, or because its time ran out."""

    approved: bool
    reason: str = ""
    expired: bool = False
    by: str | None = None
    arguments: Json | None = None
    """These replace the model's."""
    answer: str | None = None
    key: str = ""
    """The idempotency key of the request that brought the answer."""
    withdrawn: bool = False
    """Nobody waits for it any more."""


class Call(Wire, frozen=True, kw_only=True):
    call_id: str
    name: str = ""
    """The tool's, the step's or the agent's."""
    is_step: bool = False
    """A workflow made it. Its code gets the result as soon as there is one, whatever its other calls do."""
    result: Excerpt | None = None
    """Where a step's result is stored, from the step's end until the workflow's next turn."""
    verdict: Verdict | None = None
    """How its wait ended. It stays with a call that was approved and has begun to run."""

    @property
    def is_pending(self) -> bool:
        """Whether something outside its thread has yet to end it."""
        return False


class CodeCall(Call, frozen=True, kw_only=True, tag="code"):
    """Code has begun to run, so it may have taken effect."""

    arguments: Json | None = None
    first_turn: int = 0
    """For the call `ANSWER`, the turn that first made it. Its idempotency key comes from that."""
    step: FunctionStep | None = None
    """For the call `ANSWER`, how it ended. Other calls end by a result in the conversation."""
    presumed: bool = False
    """An earlier format did not store that calls began, so this one may not have, nor have passed its approval."""


class Returned(Wire, frozen=True):
    """A member's answer to a call."""

    thread: int
    call_id: str
    response: MemberResponse
    tools_run: tuple[str, ...] = ()
    """The tools and functions that the member ran, which its leader is told of if it failed."""


class MemberCall(Call, frozen=True, kw_only=True, tag="member"):
    """Members work on it, each in a thread of its own."""

    threads: tuple[int, ...] = ()
    """Those that are still open."""
    returned: tuple[Returned, ...] = ()

    @property
    def is_pending(self) -> bool:
        return bool(self.threads)


class Delegation(Call, frozen=True, kw_only=True, tag="delegation"):
    """How a worker asks for a `MemberCall`."""

    members: tuple[Colleague, ...]
    request: str


class Wait(Call, frozen=True, kw_only=True):
    """It holds no worker, and ends by a command that names its `id`, or at its time."""

    is_for_a_person: ClassVar[bool] = False
    """If so it is listed, and a command can end it."""

    seconds: float | None = None
    # A worker leaves the rest to the coordinator.
    id: str = ""
    team: str = ""
    session_id: str = ""
    task_id: str = ""
    agent_name: str = ""
    began: float = 0
    until: float | None = None

    @property
    def is_pending(self) -> bool:
        return self.verdict is None

    def _whereabouts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "team", "session_id", "task_id", "agent_name")}


class ApprovalWait(Wait, frozen=True, kw_only=True, tag="approval"):
    is_for_a_person: ClassVar[bool] = True

    arguments: Json = {}
    parameters: Json = {}
    """The tool's schema, which arguments that an approver changes must fit."""

    @property
    def approval(self) -> Approval:
        return Approval(
            **self._whereabouts(),
            tool=self.name,
            arguments=self.arguments,
            call_id=self.call_id,
            requested_at=self.began,
            expires_at=self.until,
        )


class QuestionWait(Wait, frozen=True, kw_only=True, tag="question"):
    is_for_a_person: ClassVar[bool] = True

    text: str = ""

    @property
    def question(self) -> Question:
        return Question(**self._whereabouts(), text=self.text, asked_at=self.began)


class TimerWait(Wait, frozen=True, kw_only=True, tag="timer"):
    pass


AnyWait = ApprovalWait | QuestionWait | TimerWait
OpenCall = CodeCall | MemberCall | AnyWait


def status_while(waits: Iterable[AnyWait]) -> Literal["awaiting_approval", "waiting"]:
    """Returns the status of a task or a session that has these open waits."""
    return "awaiting_approval" if any(isinstance(wait, ApprovalWait) for wait in waits) else "waiting"
