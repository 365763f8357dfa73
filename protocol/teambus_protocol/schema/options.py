"""A task's options: one value, carried whole from the client that submits the task to each of its turns."""

from typing import Literal

from msgspec.structs import replace

from teambus_protocol.schema.messages import Json, Wire

Priority = Literal["normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("normal", "low")
WhenBusy = Literal["queue", "steer"]


class TaskOptions(Wire, frozen=True, kw_only=True):
    user_id: str | None = None
    """None runs as the session's owner. `NO_USER` insists on a session that has no user."""
    context: Json = {}
    labels: dict[str, str] = {}
    params: Json = {}
    """For models: `temperature` and the like."""
    priority: Priority = "normal"
    when_busy: WhenBusy = "queue"
    nested: bool = False
    """A tool or a function of a running task submitted it, and may be waiting for it."""
    trace: str = ""
    start_at: float | None = None
    trigger: str = ""
    """The name of the trigger that submitted it, or `BY_A_CALL`. Empty if a client did."""
    parent_id: str = ""
    """The task whose call submitted it."""
    family: str = ""
    """Names the first task of those that have led to it, for `Limits.submissions`."""

    def origin(self) -> Json:
        """The fields of a result that say whose task it was, and what sent it."""
        return {"user_id": self.user_id or None, "trigger": self.trigger or None}

    def once_started(self, session_labels: dict[str, str]) -> "TaskOptions":
        """The context has gone into the session's memory, of which a member may be shown only a part."""
        return replace(self, context={}, labels=session_labels | self.labels)


NO_OPTIONS = TaskOptions()
