"""A workflow's history: all that its function has been told, as tools' messages whose content is JSON.

| `kind`   | Holds                                                                                                |
|----------|------------------------------------------------------------------------------------------------------|
| `result` | How a step ended. `name` is the step's, and `call_id` a digest of that and the arguments, so a step  |
|          | that comes back changed is noticed. Of two results for one attempt at a step, the later counts.      |
| `signal` | The value of a signal. `name` is the signal's.                                                       |
| `timer`  | A time up to which asyncio's timers are due.                                                         |
| `cancel` | That the function is cancelled, and the ids of the waits that had ended without its having seen it.  |
| `retry`  | That a new task goes on from here. It undoes a cancel.                                               |
| `note`   | Something that the function read, such as the clock, under the key `call_id`, in any order.          |

A message with no content takes back the earlier one that it names.
"""

from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from teambus_protocol.schema.messages import ToolMessage, Wire
from teambus_protocol.schema.results import ErrorCode, Failure


class StepError(Wire, frozen=True):
    kind: Literal["raised", "unknown", "not_stored", "member", "retrying"]
    """An attempt that raised, and that another follows, is `retrying`."""
    message: str
    source: str = ""
    """The exception's type, or the member."""
    code: ErrorCode = "agent"

    def in_words(self) -> str:
        if self.source and not self.message.startswith(self.source):
            return f"{self.source}: {self.message}".removesuffix(": ")
        return self.message


def done(call_id: str, name: str, value: Any) -> ToolMessage:
    return ToolMessage(call_id, name, msgspec.json.encode(value).decode())


def failed(call_id: str, name: str, error: StepError) -> ToolMessage:
    return ToolMessage(call_id, name, msgspec.json.encode(error).decode(), error=True)


def of_member(call_id: str, name: str, member: str, content: str, output: Any, error: Failure | None) -> ToolMessage:
    if error:
        return failed(call_id, name, StepError("member", error.message, member, error.code))
    return done(call_id, name, {"content": content, "output": output})


def signal(call_id: str, name: str, value_as_json: str) -> ToolMessage:
    return ToolMessage(call_id, name, value_as_json, kind="signal")


def timers_due(call_id: str, up_to: float) -> ToolMessage:
    return replace(done(call_id, "", up_to), kind="timer")


def cancel(unseen: tuple[str, ...]) -> ToolMessage:
    return replace(done("cancel", "", unseen), kind="cancel")


def retry(task_id: str) -> ToolMessage:
    return replace(done(f"retry {task_id}", "", None), kind="retry")


def note(key: str, value: Any) -> ToolMessage:
    return replace(done(key, "", value), kind="note")


def attempt_id(call_id: str, attempt: int) -> str:
    """The id of one attempt at a step. They count from 0."""
    return f"{call_id}.{attempt}" if attempt else call_id


def attempt_in(call_id: str) -> int:
    return int(call_id.partition(".")[2] or 0)


def error_in(result: ToolMessage) -> StepError:
    return msgspec.json.decode(result.content, type=StepError)


def forgotten(result: ToolMessage) -> ToolMessage:
    """Stands for no result, so that a retry runs the step again."""
    return replace(result, content="", error=False)


def is_forgotten(result: ToolMessage) -> bool:
    return not result.content
