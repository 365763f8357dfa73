"""What a task leaves behind."""

from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias

import msgspec
from msgspec import Struct

if TYPE_CHECKING:  # Python 3.11 has no `TypeForm`, and its `TypeVar` takes no default.
    from typing_extensions import TypeForm, TypeVar

    Output = TypeVar("Output", default=Any, covariant=True)
    TypeOf: TypeAlias = TypeForm[Output] | None
else:
    from typing import TypeVar

    Output = TypeVar("Output", covariant=True)
    TypeOf = type[Output] | None

Status = Literal["done", "failed", "cancelled"]
TaskStatus = Literal["scheduled", "queued", "running", "awaiting_approval", "waiting", "done", "failed", "cancelled"]
ErrorCode = Literal["limit", "quota", "deadline", "model", "policy", "crashed", "interrupted", "agent"]
WarningCode = Literal[
    "tool_failed",
    "outcome_unknown",
    "cut_off",
    "not_run",
    "not_stored",
    "code_changed",
    "file_not_read",
    "history_dropped",
]


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Those of `input_tokens` that the server had cached."""
    cost: float | None = None
    """In US dollars. None if any of the tokens had no known price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [part.cost for part in (self, other) if part != NO_USAGE]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            round(sum(filter(None, costs), 0.0), 12) if costs and None not in costs else None,
        )


NO_USAGE = Usage()


class TaskWarning(Struct, frozen=True):
    """Something that went wrong in a task, whatever its status."""

    code: WarningCode
    message: str


class Failure(Struct, frozen=True):
    code: ErrorCode
    message: str


class TransferRecord(Struct, frozen=True):
    from_agent: str
    to_agent: str


class MemberResponse(Struct, frozen=True):
    agent_name: str
    content: str
    error: Failure | None = None


class Result(Struct, Generic[Output], frozen=True, kw_only=True):
    """The one result of a task."""

    status: Status
    content: str = ""
    output: Output = None  # type: ignore[assignment]
    """A value of the `output_type`. None without one, and unless the task is done."""
    agent_name: str = ""
    task_id: str
    session_id: str
    transfers: list[TransferRecord] = []
    member_responses: list[MemberResponse] = []
    usage: Usage = Usage()
    usage_by_agent: dict[str, Usage] = {}
    error: Failure | None = None
    warnings: list[TaskWarning] = []
    user_id: str | None = None
    trigger: str | None = None
    """If no client submitted the task: the name of its trigger, or "ctx.submit"."""

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as `--json` prints them."""
        return plain(self)


def plain(value: Struct) -> dict[str, Any]:
    """A result's `output` may be a value of the user's own pydantic type."""
    encoded = msgspec.json.encode(value, enc_hook=lambda output: output.model_dump(mode="json"))
    return msgspec.json.decode(encoded, type=dict[str, Any])
