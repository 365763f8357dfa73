"""What must hold after every run. Each check yields the violations that it finds."""

import re
from collections import defaultdict

from teambus.coordinator.replay import load
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.events import events_of
from teambus_protocol.schema.messages import ToolMessage
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.index import Index
from tests.simulation.bus import NAMES
from tests.simulation.world import KEY


def line_of(task_id):
    """A task and its retries."""
    return task_id.partition("~")[0]


def events_by_task(world):
    events = defaultdict(list)
    for seq, entry in world.entries:
        for event in events_of(seq, entry):
            events[event.task_id].append(event)
    return events


def paid_twice(world, events):
    by_order = defaultdict(list)
    for payment in world.bank.payments:
        by_order[payment.order].append(payment)
    for order, payments in by_order.items():
        if payments[0].idempotent and len({payment.key for payment in payments}) > 1:
            yield f"{order} was paid under two keys"
        elif not payments[0].idempotent and len(payments) > 1:
            yield f"{order} was paid {len(payments)} times"
    if len({payment.key for payment in world.bank.payments}) < len(by_order):
        yield "two orders share a key"


def paid_for_another_request(world, events):
    for payment in world.bank.payments:
        if payment.order.partition("/")[0] != line_of(payment.task_id):
            yield f"{payment.order} was paid in the task {payment.task_id}"


def ran_though_cancelled_first(world, events):
    for task_id in world.cancelled_early:
        if task_id in world.started or world.results[task_id].status != "cancelled":
            yield f"{task_id} was cancelled before it came, and is {world.results[task_id].status}"


def payment_not_told(world, events):
    """A task's result says that something is unknown, or else its events hold the receipt of each payment."""
    for payment in world.bank.payments:
        result = world.results[payment.task_id]
        receipts = (
            event
            for event in events[payment.task_id]
            if event.type in ("tool_call", "function_call") and not event.failed
            if payment.order in event.content or payment.order.endswith(f"/{event.agent_name}")
        )
        if not any(receipts) and all(warning.code != "outcome_unknown" for warning in result.warnings):
            yield f"{payment.order} was paid, and {payment.task_id} tells neither of that nor of any doubt"


def approved_and_dropped(world, events):
    for task_id, result in world.results.items():
        asked = {each.approval_id: each.arguments for each in events[task_id] if each.type == "approval_requested"}
        ran = [each.arguments for each in events[task_id] if each.type == "tool_call"]
        for event in events[task_id]:
            is_dropped = event.type == "approval_decided" and event.approved and asked[event.approval_id] not in ran
            is_told = any(warning.code in ("not_run", "outcome_unknown") for warning in result.warnings)
            if is_dropped and result.status == "done" and not is_told:
                yield f"{asked[event.approval_id]} was approved and not run, and {task_id} is done with no warning"


def waited_for_a_member_that_had_gone(world, events):
    for turn in world.stranded_turns:
        yield f"turn {turn.number} still waited for {turn.agent_name} after the deploy that renamed it"


def out_of_order(world, events):
    started = [c_.task_id for _, entry in world.entries for c_ in entry.changes if isinstance(c_, c.TaskStarted)]
    if started != [task_id for task_id in world.submitted if task_id in started]:
        yield f"tasks started in the order {started}"


def workflow_misbehaved(world, events):
    """The simulation's workflows never change, and make no mistakes."""
    for result in world.results.values():
        yield from (warning.message for warning in result.warnings if warning.code == "code_changed")
        if result.error and re.search(
            "other arguments|used twice|waits for something|leader failed: ", result.error.message
        ):
            yield result.error.message


CHECKS = [
    paid_twice,
    paid_for_another_request,
    ran_though_cancelled_first,
    payment_not_told,
    approved_and_dropped,
    waited_for_a_member_that_had_gone,
    out_of_order,
    workflow_misbehaved,
]


async def violations(world):
    """Each as the name of its check, and what it found."""
    events = events_by_task(world)
    found = [(check.__name__, text) for check in CHECKS for text in check(world, events)]
    return found + await of_the_store(world)


async def of_the_store(world):
    found = [("process_failed", repr(error)) for error in world.server.errors]
    if waiting := await Index(world.store).waiting_sessions():
        found.append(("marker_left", f"{waiting} is listed as waiting"))
    if journals := world.server.streams[NAMES.journals]:
        found.append(("journals_left", f"{len(journals)} records are kept for ever"))
    state = (await load(world.store, KEY)).state
    if state != world.replay.state:
        found.append(("snapshot_differs", "the state from the last snapshot is not that from the whole log"))
    excerpts = [excerpt for task in state.history for excerpt in task.excerpts]
    if not calls_are_whole(await HistoryReader(world.store).read(KEY, excerpts)):
        found.append(("broken_history", "a call lacks its result, or a result its call"))
    return found


def calls_are_whole(messages):
    awaited = set()
    for message in messages:
        if isinstance(message, ToolMessage) and message.call_id in awaited:
            awaited.remove(message.call_id)
        elif awaited or isinstance(message, ToolMessage):
            return False
        else:
            awaited = {call.id for call in getattr(message, "calls", ())}
    return not awaited
