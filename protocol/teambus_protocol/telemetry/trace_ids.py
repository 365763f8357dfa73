"""The ids of a task's trace and spans, which every process works out for itself."""

from typing import NamedTuple

from teambus_protocol.schema.ids import digest


class Traced(NamedTuple):
    """What identifies a task's trace."""

    session_key: str
    session_id: str
    task_id: str
    caller: str
    """Empty, or the ids of its trace and its span, and then "00" if that is not sampled. Hyphens part them."""
    user_id: str | None = None

    def callers_span_id(self) -> int:
        return int(self.caller.split("-")[1], 16) if self.caller else 0

    def caller_is_sampled(self) -> bool:
        return not self.caller.endswith("-00")

    def trace_id(self) -> int:
        return int(self.caller.partition("-")[0] or digest(self.session_key, self.task_id), 16)

    def span_id(self, part: object) -> int:
        return int(digest(self.session_key, self.task_id, str(part), length=16), 16)
