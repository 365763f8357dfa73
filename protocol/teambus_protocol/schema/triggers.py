"""A team's triggers as data, and the notice that a task has ended."""

import msgspec

from teambus_protocol.schema.ids import digest
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import Result

BY_A_CALL = "ctx.submit"
"""Stands for a trigger's name in a task that another task has submitted."""
NOTICES = "on_task_finished"
"""The name under which a team's notices are listed beside its triggers."""


class ScheduleSpec(Wire, frozen=True, tag="schedule"):
    name: str
    cron: str
    timezone: str
    message: str
    session_id: str | None = None
    user_id: str | None = None


class SubscriptionSpec(Wire, frozen=True, tag="subscription"):
    name: str
    subject: str
    code: str
    """A digest of its functions. Only a coordinator that has the same ones takes its messages."""


TriggerSpec = ScheduleSpec | SubscriptionSpec


def digest_of(trigger: TriggerSpec) -> str:
    return digest(msgspec.json.encode(trigger).decode(), length=12)


class Notice(Wire, frozen=True):
    """Says that the next entry of a session's log ends a task. It is stored first, so that no crash leaves it out."""

    after: int
    """The sequence of the entry before."""
    record: int
    without_text: Result
    """What is left to tell if the session is erased meanwhile."""

    @property
    def task_id(self) -> str:
        return self.without_text.task_id
