"""What a task leaves behind."""

from typing import Any, Literal

from msgspec import Struct

Status = Literal["done", "failed", "cancelled"]
TaskStatus = Literal["queued", "running", "awaiting_approval", "waiting", "done", "failed", "cancelled"]
ErrorCode = Literal["limit", "deadline", "model", "policy", "crashed", "interrupted", "agent"]


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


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


class Result(Struct, frozen=True, kw_only=True):
    """The one result of a task."""

    status: Status
    content: str = ""
    output: Any = None
    agent_name: str = ""
    task_id: str
    session_id: str
    transfers: list[TransferRecord] = []
    member_responses: list[MemberResponse] = []
    usage: Usage = Usage()
    usage_by_agent: dict[str, Usage] = {}
    error: Failure | None = None
