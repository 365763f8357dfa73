"""The record of a call: something that a thread has begun, and whose result is not yet in its conversation.

A call runs code, gives a member work, or waits for a person or a time. Whichever it is, it has one id, which outlives
turns and retries, and it ends once.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from teambus_protocol.schema.messages import Json, Wire
from teambus_protocol.schema.results import MemberResponse, TaskWarning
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
    warnings: tuple[TaskWarning, ...] = ()
    """Its task's `outcome_unknown` warnings. With one, the same thing may already have been done."""
    user_id: str | None = None


class Question(Struct, frozen=True, kw_only=True):
    """A question that waits for a person's answer."""

    id: str
    team: str
    session_id: str
    task_id: str
    agent_name: str
    text: str
    asked_at: float
    warnings: tuple[TaskWarning, ...] = ()
    """Its task's `outcome_unknown` warnings."""
    user_id: str | None = None
    refusals: int = 0
    """How many answers the team has refused."""
    refusal: str = ""
    """Why it refused the last one."""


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
    conversation: str | None = None
    """A workflow's calls that name the same one see each other."""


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
    user_id: str | None = None
    began: float = 0
    until: float | None = None

    @property
    def is_pending(self) -> bool:
        return self.verdict is None

    @property
    def has_marker(self) -> bool:
        """Whether the index marks it. Listings find the other waits by their wake-ups."""
        return self.is_for_a_person or self.until is None

    def _whereabouts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "team", "session_id", "task_id", "agent_name", "user_id")}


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
    refusals: int = 0
    refusal: str = ""

    @property
    def question(self) -> Question:
        return Question(
            **self._whereabouts(), text=self.text, asked_at=self.began, refusals=self.refusals, refusal=self.refusal
        )


class TimerWait(Wait, frozen=True, kw_only=True, tag="timer"):
    """With a name it is a `ctx.sleep`. Without, it stands for the earliest of a workflow's asyncio timers."""


class SignalWait(Wait, frozen=True, kw_only=True, tag="signal"):
    """It takes the task's oldest signal of its name."""


AnyWait = ApprovalWait | QuestionWait | TimerWait | SignalWait
OpenCall = CodeCall | MemberCall | AnyWait


def is_asyncio_timer(call: Call) -> bool:
    return isinstance(call, TimerWait) and not call.name


def waits_to_show(waits: Iterable[AnyWait], *, is_at_work: bool) -> list[AnyWait]:
    """Leaves out an asyncio timer unless nothing else goes on, since it is then only a time limit on the rest."""
    waits = list(waits)
    return [wait for wait in waits if not is_asyncio_timer(wait)] or ([] if is_at_work else waits)


def status_while(waits: Iterable[AnyWait]) -> Literal["awaiting_approval", "waiting"]:
    """Returns the status of a task or a session that has these open waits."""
    return "awaiting_approval" if any(isinstance(wait, ApprovalWait) for wait in waits) else "waiting"
