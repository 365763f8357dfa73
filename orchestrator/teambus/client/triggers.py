"""How a team's triggers and its notices stand."""

import time
from typing import Any, Literal

from msgspec import Struct

from teambus.client.view import read_view
from teambus.coordinator.triggers.consumers import backlog_of
from teambus_protocol.bus.backlog import backlog
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.cron import next_tick
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.schema.results import plain
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import NOTICES, ScheduleSpec, TriggerSpec
from teambus_protocol.storage.inbox import find_claim, record_at
from teambus_protocol.storage.triggers import TASKS_AT_WORK, NoticeFailures, Positions, SubscriptionPosition

_NO_CONSUMER = "It has no consumer. See that a stream holds its subject, and that a coordinator is up."


class TriggerView(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["schedule", "subscription", "notices"]
    source: str = ""
    """A cron with its zone, or a subject."""
    next_at: float | None = None
    """A schedule's next tick. It is in the past while a missed one waits for a coordinator."""
    backlog: int | None = None
    """Messages that are not yet tasks, or notices for which the function has not yet returned."""
    last_task_id: str | None = None
    last_status: str | None = None
    """None if that task was deleted."""
    skipped: int = 0
    """Ticks that came while the last one's task was unfinished."""
    set_aside: int = 0
    """Messages that could not be read."""
    failing: int = 0
    """Notices whose last call failed."""
    problem: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, as `--json` prints them."""
        return plain(self)


async def triggers_of(store: Store, team: TeamSpec) -> list[TriggerView]:
    views = [await _view_of_trigger(store, team.name, trigger) for trigger in team.triggers]
    return [*views, await _view_of_notices(store, team.name)] if team.notifies else views


async def _view_of_trigger(store: Store, team: str, trigger: TriggerSpec) -> TriggerView:
    position = await Positions(store, team).get(trigger.name)
    last_task, passed_over = (position.last_task, position.passed_over) if position else (None, 0)
    last: dict[str, Any] = {"last_task_id": last_task, "last_status": await _status_of(store, last_task)}
    if isinstance(trigger, ScheduleSpec):
        next_at = next_tick(trigger.cron, trigger.timezone, position.since if position else time.time())
        source = f"{trigger.cron} {trigger.timezone}"
        return TriggerView(
            name=trigger.name, kind="schedule", source=source, next_at=next_at, skipped=passed_over, **last
        )
    waiting: int | None = None
    problem: str | None = _NO_CONSUMER
    if isinstance(position, SubscriptionPosition):
        waiting = await backlog_of(store, position.stream, position.consumer)
        problem = _problem_of(store, position, waiting)
    return TriggerView(
        name=trigger.name,
        kind="subscription",
        source=trigger.subject,
        backlog=waiting,
        set_aside=passed_over,
        problem=problem,
        **last,
    )


def _problem_of(store: Store, position: SubscriptionPosition, waiting: int | None) -> str | None:
    if waiting is None:
        return _NO_CONSUMER
    if waiting and position.moved_at < time.time() - 2 * store.bus.settings.lease:
        if len(position.open_tasks) >= TASKS_AT_WORK:
            return (
                f"It waits, since {TASKS_AT_WORK} of its tasks are queued or running, such as {position.open_tasks[0]}."
            )
        return "It has taken no message for a while. It needs a coordinator with the code that was started last."
    if position.passed_over:
        return f"Messages that it could not read are in {store.names.set_aside}. The coordinator's log says why."
    return None


async def _status_of(store: Store, task_id: str | None) -> str | None:
    claimed = await find_claim(store, task_id) if task_id else None
    return (await read_view(store, claimed.seq, claimed.record)).status if claimed and claimed.record else None


async def _view_of_notices(store: Store, team: str) -> TriggerView:
    names, failures = store.names, NoticeFailures(store, team)
    queue = await backlog(store, names.inboxes, names.notice_consumer(team), names.notice(team_keys(team)))
    problem = None
    # The mark of a failure outlives its notice if the store loses that.
    if failure := await failures.example() if queue.waiting + queue.held else None:
        record = await record_at(store, failure.record)
        task = f"the task {record.task_id!r}" if record and record.team == team else "a task that is no longer stored"
        problem = f"It {failure.cause} for {task}, at attempt {failure.attempts}. The team's log has the traceback."
    failing = await failures.count() if failure else 0
    return TriggerView(
        name=NOTICES, kind="notices", backlog=queue.waiting + queue.held, failing=failing, problem=problem
    )
