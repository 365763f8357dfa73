"""What must hold after every run. Each check yields the violations that it finds."""

import math
import re
from collections import Counter, defaultdict

from teambus.coordinator.replay import load
from teambus.coordinator.tally import Tally
from teambus_protocol.schema import changes as c
from teambus_protocol.schema.cursors import Cursor
from teambus_protocol.schema.messages import ToolMessage, UserMessage
from teambus_protocol.schema.steps import ModelStep, SummaryStep, ToolStep
from teambus_protocol.schema.usage import Total
from teambus_protocol.storage.history import HistoryReader
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.usage import TEAM_PAGE, UsageStore
from tests.simulation.bus import NAMES
from tests.simulation.world import KEY


def line_of(task_id):
    """A task and its retries."""
    return task_id.partition("~")[0]


def events_by_task(world):
    events = defaultdict(list)
    for seq, entry in world.entries:
        for event in Cursor().rest_of(seq, entry):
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
        request = payment.order.partition("/")[0]
        tasks = {world.joined.get(request, request), world.joined_before_loss.get(request, "")}
        if line_of(payment.task_id) not in map(line_of, tasks):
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


def message_not_taken_once(world, events):
    for message_id in world.joined.keys() & (world.results.keys() | world.started):
        yield f"{message_id} joined a task, and had one of its own too"
    for request in world.bank.prompts:
        said = Counter(each.content for each in request.transcript if type(each) is UserMessage and each.continues)
        yield from (f"a model was shown {text!r} {count} times" for text, count in said.items() if count > 1)


def message_not_shown(world, events):
    """The first model call that is made in a task's own thread after a message has joined it must be shown that."""
    for task_events in events.values():
        waiting = []
        for event in task_events:
            if event.type == "task_joined" and event.content:
                waiting.append(event.content)
            elif event.type == "model_call" and not event.reason:
                for text in waiting:
                    if not any(text == each.content for request in world.bank.prompts for each in request.messages):
                        yield f"{text!r} joined {event.task_id}, and no model was shown it"
                waiting.clear()


def call_began_after_halt(world, events):
    """A reply that comes after a task was halted has none of its calls run in that turn."""
    halted_at, open_turns = {}, set()
    for _, entry in world.entries:
        for change in entry.changes:
            if isinstance(change, c.TurnOpened):
                open_turns.add(change.turn.number)
            elif isinstance(change, c.TaskHalted) and change.joining:
                halted_at = dict.fromkeys(open_turns, entry.at) | halted_at
            elif isinstance(change, c.TurnEnded):
                open_turns.discard(change.number)
                replies = [step for step in change.steps if isinstance(step, ModelStep)]
                late = [
                    each for each in replies if each.started + each.seconds > halted_at.get(change.number, math.inf)
                ]
                ran = {step.message.call_id for step in change.steps if isinstance(step, ToolStep) and step.started}
                if not is_for_a_clean_up(world, change.task_id):
                    yield from (f"{call} began" for each in late for call in each.message.calls if call.id in ran)


def is_for_a_clean_up(world, task_id):
    changes = (change for _, entry in world.entries for change in entry.changes)
    return any(isinstance(change, c.ThreadsStopped) and change.task_id == task_id for change in changes)


def earlier_task_forgotten(world, events):
    """The agent that leads the team is shown each earlier request, or a summary of it, or that it lacks some."""
    starts = [c_.task_id for _, entry in world.entries for c_ in entry.changes if isinstance(c_, c.TaskStarted)]
    for request in world.bank.prompts:
        asked = [each for each in request.transcript if type(each) is UserMessage and not each.continues][-1].content
        text = " ".join(message.content for message in request.messages)
        if request.agent_name in ("triage", "leader") and asked[4:] in starts and "is left out here" not in text:
            for earlier in starts[: starts.index(asked[4:])]:
                if not re.search(rf"{line_of(earlier)}\b", text):
                    yield f"{request.agent_name} was not told of {earlier} in {asked[4:]}"


def summary_made_twice(world, events):
    for _, entry in world.entries:
        for change in (change for change in entry.changes if isinstance(change, c.TurnEnded)):
            starts = [step.start for step in change.steps if isinstance(step, SummaryStep) and step.summary]
            if len(set(starts)) < len(starts):
                yield f"turn {change.number} stored two summaries of the same tasks"


CHECKS = [
    message_not_taken_once,
    message_not_shown,
    call_began_after_halt,
    earlier_task_forgotten,
    summary_made_twice,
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
    found += [("usage_miscounted", text) async for text in usage_miscounted(world)]
    state = (await load(world.store, KEY)).state
    if state != world.replay.state:
        found.append(("snapshot_differs", "the state from the last snapshot is not that from the whole log"))
    excerpts = [excerpt for task in state.history for excerpt in task.excerpts]
    if not calls_are_whole(await HistoryReader(world.store).read(KEY, excerpts)):
        found.append(("broken_history", "a call lacks its result, or a result its call"))
    return found


async def usage_miscounted(world):
    await Tally(world.store).catch_up()
    stored = UsageStore(world.store)
    first, last = (await stored.bookmark()).days.get("team", (0, 0))
    pages = await stored.pages("team", range(first, last + 1), TEAM_PAGE)
    total = sum((page.totals["day"][""] for page in pages if "day" in page.totals), Total())
    expected = len(world.results), sum(result.usage.tokens for result in world.results.values())
    if (total.tasks, total.usage.tokens) != expected:
        yield f"the totals are {total}, and the results have {expected} tasks and tokens"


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
