"""How the result of a workflow's step is stored: as a tool's message, whose content is JSON.

The message's `name` is the step's. Its `call_id` is a digest of the name and the arguments, so a step that comes back
changed is noticed. Of two messages with one name, the later counts.
"""

from typing import Any, Literal

import msgspec

from teambus_protocol.schema.messages import ToolMessage, Wire
from teambus_protocol.schema.results import ErrorCode, Failure


class StepError(Wire, frozen=True):
    kind: Literal["raised", "unknown", "not_stored", "member"]
    message: str
    source: str = ""
    """The exception's type, or the member."""
    code: ErrorCode = "agent"


def done(call_id: str, name: str, value: Any) -> ToolMessage:
    return ToolMessage(call_id, name, msgspec.json.encode(value).decode())


def failed(call_id: str, name: str, error: StepError) -> ToolMessage:
    return ToolMessage(call_id, name, msgspec.json.encode(error).decode(), error=True)


def of_member(call_id: str, name: str, member: str, content: str, output: Any, error: Failure | None) -> ToolMessage:
    if error:
        return failed(call_id, name, StepError("member", error.message, member, error.code))
    return done(call_id, name, {"content": content, "output": output})


def error_in(result: ToolMessage) -> StepError:
    return msgspec.json.decode(result.content, type=StepError)


def forgotten(result: ToolMessage) -> ToolMessage:
    """Stands for no result, so that a retry runs the step again."""
    return ToolMessage(result.call_id, result.name, "")


def is_forgotten(result: ToolMessage) -> bool:
    return not result.content
