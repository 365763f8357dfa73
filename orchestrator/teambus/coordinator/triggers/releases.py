"""Bringing triggers' positions and consumers in line with their team's stored definition.

A release does this as it starts. Each step can be repeated, so any coordinator finishes what a crash has left.
"""

import contextlib
import functools
import time
from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from teambus.coordinator.triggers.consumers import backlog_of, ensure_consumer, stream_for
from teambus_protocol.bus.clock import bus_time
from teambus_protocol.bus.jetstream import Rejected, Store
from teambus_protocol.schema.cron import latest_tick
from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.schema.ids import is_unnamed, team_keys
from teambus_protocol.schema.triggers import ScheduleSpec, SubscriptionSpec, TriggerSpec, digest_of
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.triggers import (
    AnyPosition,
    NoticeFailures,
    Positions,
    SchedulePosition,
    SubscriptionPosition,
)
from teambus_protocol.telemetry.logs import log


async def check_subjects(store: Store, triggers: Sequence[TriggerSpec]) -> None:
    """Raises `InvalidInput`. It comes before a release is stored, so that a wrong one changes nothing."""
    for trigger in triggers:
        if isinstance(trigger, SubscriptionSpec):
            await stream_for(store, trigger)


async def position_for(store: Store, team: str, trigger: TriggerSpec) -> AnyPosition:
    """Returns the trigger's position. If a release has replaced this definition, it waits to be cancelled."""
    positions, definition = Positions(store, team), digest_of(trigger)
    while True:
        position = await positions.get(trigger.name)
        if position and position.definition == definition:
            return position
        if trigger in (await Registry(store).stored_roster(team)).defined.triggers:
            await bring_in_line(store, team)
        else:
            await anyio.sleep(store.bus.settings.lease)


async def bring_in_line(store: Store, team: str, *, just_created: SubscriptionPosition | None = None) -> None:
    """`just_created` is a position whose consumer the caller has made. That is deleted if it is no longer wanted."""
    positions = Positions(store, team)
    stored = await positions.all()  # First, so that none of these is of a later release than the definition.
    wanted = {trigger.name: trigger for trigger in (await Registry(store).stored_roster(team)).defined.triggers}
    for position in stored:
        is_schedule = isinstance(position, SchedulePosition)
        if position.name not in wanted or is_schedule != isinstance(wanted[position.name], ScheduleSpec):
            await remove_trigger(store, team, position)
    for trigger in wanted.values():
        if isinstance(trigger, ScheduleSpec):
            await positions.change(trigger.name, functools.partial(_for_schedule, trigger))
        else:
            await _set_up_subscription(store, positions, trigger)
    if just_created:
        now = await positions.get(just_created.name)
        if not isinstance(now, SubscriptionPosition) or now.consumer != just_created.consumer:
            await store.delete_consumers(just_created.stream, [just_created.consumer])


def _for_schedule(schedule: ScheduleSpec, position: AnyPosition | None) -> SchedulePosition:
    now, cron, timezone = time.time(), schedule.cron, schedule.timezone
    if not isinstance(position, SchedulePosition):
        return SchedulePosition(
            name=schedule.name, definition=digest_of(schedule), since=now, cron=cron, timezone=timezone
        )
    is_retimed = (position.cron, position.timezone) != (cron, timezone)
    if is_retimed and not latest_tick(position.cron, position.timezone, position.since, now):
        position = replace(position, since=now)  # It has missed nothing, so the new times that are past do not count.
    return replace(position, definition=digest_of(schedule), cron=cron, timezone=timezone)


async def _set_up_subscription(store: Store, positions: Positions, subscription: SubscriptionSpec) -> None:
    name, subject = subscription.name, subscription.subject
    stream, is_work_queue = await stream_for(store, subscription)
    consumer = store.names.subscription_consumer(positions.team, name, stream, subject)
    now = await bus_time(store)

    def as_defined(position: AnyPosition | None) -> SubscriptionPosition:
        if not isinstance(position, SubscriptionPosition):
            position = SubscriptionPosition(
                name=name, definition="", since=now, subject=subject, stream=stream, consumer=consumer
            )
        former = {*position.former_consumers, (position.stream, position.consumer)} - {(stream, consumer)}
        return replace(
            position,
            definition=digest_of(subscription),
            subject=subject,
            stream=stream,
            is_work_queue=is_work_queue,
            consumer=consumer,
            former_consumers=tuple(sorted(former)),
            last_message=position.last_message if position.consumer == consumer else None,
        )

    await positions.change(name, as_defined)
    if not isinstance(position := await positions.get(name), SubscriptionPosition):
        return
    # A stream that keeps messages only for its consumers needs the new one first. A work queue refuses two at once.
    with contextlib.suppress(Rejected):
        await ensure_consumer(store, position)
    for former in position.former_consumers:
        if backlog := await backlog_of(store, *former):
            cause = f"It had {backlog:,} messages to take. It takes those of them that are on {subject}"
            log().warning(f"the subscription {name} has a new subject. {cause}")
        await store.delete_consumers(former[0], [former[1]])
    try:
        await ensure_consumer(store, position)
    except Rejected as error:
        raise InvalidInput(f"The subscription {name!r} cannot read the stream {stream}. {error}") from None
    await positions.move(position, replace(position, former_consumers=()))


async def remove_trigger(store: Store, team: str, position: AnyPosition) -> None:
    report = f"the trigger {position.name} was removed"
    if isinstance(position, SubscriptionPosition):
        backlog = await backlog_of(store, position.stream, position.consumer) or 0
        report += f", with a backlog of {backlog:,} on {position.subject}"
        for stream, consumer in (*position.former_consumers, (position.stream, position.consumer)):
            await store.delete_consumers(stream, [consumer])
    await Positions(store, team).remove(position.name)
    if not is_unnamed(team):
        log().warning(report, team=team)


async def drop_notices(store: Store, team: str) -> None:
    """For a release that no longer has `on_task_finished`."""
    names = store.names
    if backlog := await backlog_of(store, names.inboxes, names.notice_consumer(team)):
        log().warning(f"on_task_finished was removed, with a backlog of {backlog:,}", team=team)
    await store.delete_consumers(names.inboxes, [names.notice_consumer(team)])
    await store.purge(names.inboxes, names.notice(team_keys(team)))
    await NoticeFailures(store, team).remove()
