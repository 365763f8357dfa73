"""Tasks with a `start_at`. Until that time they stand beside their session's queue, and hold up nothing in it."""

from msgspec.structs import replace

from teambus.core.decision import Decision
from teambus.core.steering import answer_with
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.commands import Submit


def unless_due(task: Submit, now: float) -> Submit:
    """A task whose time has come is accepted as one that had none."""
    return task if task.is_for_later(now) else replace(task, options=replace(task.options, start_at=None))


def queue_due_tasks(d: Decision, up_to: float) -> None:
    while d.state.scheduled and not (task := d.state.scheduled[0][0]).is_for_later(up_to):
        d.record(c.TaskDue(task.task_id))
        answer_with(d, task)
