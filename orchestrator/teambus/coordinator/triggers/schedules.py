"""Running a schedule. Every coordinator does, and the compare-and-set on its position chooses what a tick leads to."""

import math
import time

import anyio
from msgspec.structs import replace

from teambus.coordinator.triggers.releases import position_for
from teambus.coordinator.triggers.submitting import NewTask, progress_of, submit_for_trigger, trigger_task_id
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.commands import retry_id_of
from teambus_protocol.schema.cron import latest_tick, next_tick
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.triggers import ScheduleSpec
from teambus_protocol.storage.inbox import find_claim
from teambus_protocol.storage.triggers import Positions, SchedulePosition
from teambus_protocol.telemetry.logs import log

LONGEST_SLEEP = 30
"""A sleep does not notice that the clock was set, or that the machine was suspended."""


async def run_schedule(store: Store, team: TeamSpec, schedule: ScheduleSpec) -> None:
    positions = Positions(store, team.name)
    while True:
        position = await position_for(store, team.name, schedule)
        assert isinstance(position, SchedulePosition)
        if position.last_task and not position.is_submitted:
            task = NewTask(schedule.message, schedule.session_id, schedule.user_id)
            await submit_for_trigger(store, team, schedule.name, position.last_task, task)
            await positions.move(position, replace(position, is_submitted=True))
        elif tick := latest_tick(schedule.cron, schedule.timezone, position.since, time.time()):
            await positions.move(position, await _after_tick(store, team, position, tick))
        else:
            upcoming = next_tick(schedule.cron, schedule.timezone, position.since) or math.inf
            await anyio.sleep(min(max(upcoming - time.time(), 0), LONGEST_SLEEP))


async def _after_tick(store: Store, team: TeamSpec, position: SchedulePosition, tick: float) -> SchedulePosition:
    if position.last_task and await _is_unfinished(store, position.last_task):
        log().warning("skipping a tick, since the last is unfinished", trigger=position.name, task=position.last_task)
        return replace(position, since=tick, passed_over=position.passed_over + 1)
    task_id = trigger_task_id(team.name, position.name, time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(tick)))
    return replace(position, since=tick, last_task=task_id, is_submitted=False)


async def _is_unfinished(store: Store, task_id: str) -> bool:
    """It is, too, while a retry of it is."""
    latest, number = task_id, 1
    while await find_claim(store, retry := retry_id_of(task_id, number)):
        latest, number = retry, number + 1
    return await progress_of(store, latest) != "over"
