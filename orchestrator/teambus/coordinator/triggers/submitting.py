"""Submitting a task from inside a coordinator, and telling how far it has got."""

import time
from typing import Literal, NamedTuple

from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.commands import Command, Submit, TaskRecord
from teambus_protocol.schema.ids import new_id, token
from teambus_protocol.schema.options import TaskOptions
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.inbox import Claim, claim, enqueue, find_claim, message_digest
from teambus_protocol.storage.sealing import new_sealing_key
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log

SHORT_QUEUE = 100
"""Behind a task that waits, so many others count as waiting too. Any more count as work, to bound the queue."""


def trigger_task_id(team: str, trigger: str, cause: str = "") -> str:
    return f"{token(team)}.{token(trigger)}.{cause}"


async def claim_for(
    store: Store, team: TeamSpec, task_id: str, session_id: str | None, message: str, options: TaskOptions
) -> Claim:
    digest = message_digest(message, is_private=team.policy.rewrites_input)
    where = task_id, team.name, session_id or new_id()
    record = TaskRecord(*where, digest, time.time(), new_sealing_key(), options.user_id, options.start_at)
    return await claim(store, record)


async def enqueue_unless_accepted(store: Store, claimed: Claim, message: str, options: TaskOptions) -> None:
    """An earlier submitter may have died before this step. If it did not, the copy is ignored."""
    seq, record, is_new = claimed
    if record and (is_new or not await SessionLog(store, record.key).has_accepted(record.task_id, seq)):
        task = Submit(record.task_id, seq, message, options, at=record.at)
        await enqueue(store, record.team, Command(record.session_id, task))


class NewTask(NamedTuple):
    """What a trigger asks for."""

    message: str
    session_id: str | None = None
    user_id: str | None = None


async def submit_for_trigger(store: Store, team: TeamSpec, trigger: str, task_id: str, task: NewTask) -> None:
    message, session_id, user_id = task
    options = TaskOptions(trigger=trigger, user_id=user_id)
    claimed = await claim_for(store, team, task_id, session_id, message, options)
    await enqueue_unless_accepted(store, claimed, message, options)


async def progress_of(store: Store, task_id: str) -> Literal["at_work", "waiting", "over"]:
    """For a task that has been put in its inbox. One that waits, for a person or a timer, takes no work."""
    claimed = await find_claim(store, task_id)
    if not (claimed and (record := claimed.record)):
        return "over"
    # A task moves from the inbox to the log, so they are read in that order.
    inbox_has_commands = await store.last(store.names.inboxes, store.names.inbox(record.key)) is not None
    if not await SessionLog(store, record.key).has_accepted(task_id, claimed.seq):
        if not inbox_has_commands:
            log().error("a task is gone, since the bus's store has lost writes", task=task_id)
        return "at_work" if inbox_has_commands else "over"
    state = (await load(store, record.key)).state
    if task_id not in state.unfinished():
        return "over"
    session_waits = state.status() in ("waiting", "awaiting_approval")
    is_far_behind = any(queued.task_id == task_id for queued, _ in state.queue[SHORT_QUEUE:])
    return "waiting" if session_waits and not is_far_behind else "at_work"
