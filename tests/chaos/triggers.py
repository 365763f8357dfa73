"""Work that starts by itself: its plan, and its checks. Like the checker, it imports nothing of teambus.

A message is a kind and a number. `order` comes on a stream, `later` has a `start_at`, and `tick` is a schedule's. Some
orders submit a `follow` task for later, some an `aside` in another session, and some have their session deleted.
"""

from collections import Counter, defaultdict
from itertools import pairwise

TEAM = "auto"
SUBJECT = "orders.delayed"
TASKS_PER_ORDER = 4
SECONDS_TO_NOTICE = 5
"""For which a worker may go on with a turn that a loss has removed."""
LONGEST_SILENCE = 30
"""Seconds without a tick, when no fault is left."""


def order_count(tasks):
    return tasks // TASKS_PER_ORDER


def fate_of(order):
    return ("follow", "aside", "deleted", "unreadable", "later")[order % 5]


def messages_from(order):
    fate = fate_of(order)
    own = [] if fate == "unreadable" else [f"order {order}"]
    return own + ([f"{fate} {order}"] if fate in ("follow", "aside", "later") else [])


def violations(run):
    """Of guarantee 14. A task's idempotency key tells a run after a crash from a second task."""
    if not run.rows["settled"]:
        yield "triggers or notices are stuck"
        return
    runs = defaultdict(list)
    for row in run.rows["taken"]:
        runs[row["task"] if row["message"] == "tick" else row["message"]].append(row)
    yield from _of_orders(run, runs)
    yield from _of_ticks(run, runs)
    yield from _of_notices(run)


def _was_taken_twice(run, rows):
    """With no loss in between, which may have removed every trace of the first time."""
    firsts = {}
    for row in rows:
        firsts.setdefault(row["key"], row["at"])
    return any(
        not any(first < loss["at"] + SECONDS_TO_NOTICE and loss["began"] < second for loss in run.losses)
        for first, second in pairwise(sorted(firsts.values()))
    )


def _of_orders(run, runs):
    published = {row["order"]: row["at"] for row in run.rows["published"]}
    for order in range(order_count(len(run.tasks))):
        if order not in published:
            yield f"order {order} was never published"
            continue
        times = [published[order], *(row["at"] for each in messages_from(order) for row in runs[each])]
        for message in messages_from(order):
            if not (runs[message] or run.is_near_a_loss(times)):
                yield f"{message} was never taken"
            if _was_taken_twice(run, runs[message]):
                yield f"{message} was taken twice"
    for event in run.trigger_events:
        early = [row for row in runs[event.get("content")] if row["at"] < event.get("start_at", 0)]
        if early and not run.is_near_a_loss([row["at"] for row in early]):
            yield f"{event['content']} started before its time"
    unreadable = sum(fate_of(order) == "unreadable" for order in published)
    if not run.losses and run.rows["settled"][0]["set_aside"] != unreadable:
        yield f"{run.rows['settled'][0]['set_aside']} messages were set aside, of {unreadable} unreadable"


def _of_ticks(run, runs):
    ticks = {task: rows for task, rows in runs.items() if rows and rows[0]["message"] == "tick"}
    for task, rows in ticks.items():
        if _was_taken_twice(run, rows):
            yield f"the tick {task} was taken twice"
    at = {(event["type"], event["task_id"]): event["at"] for event in run.trigger_events}
    accepted = sorted(event["task_id"] for event in run.trigger_events if event.get("trigger") == "tick")
    for earlier, later in pairwise(accepted):
        began = at["task_accepted", later]
        if at.get(("task_finished", earlier), began + 1) > began and not run.is_near_a_loss([began]):
            yield f"the tick {later} came while {earlier} was unfinished"
    if not accepted or at["task_accepted", accepted[-1]] < run.rows["settled"][0]["at"] - LONGEST_SILENCE:
        yield "the schedule has stopped"


def _of_notices(run):
    heard = Counter((row["task"], row["status"]) for row in run.rows["notice"])
    for event in run.events + run.trigger_events:
        is_due = event["type"] == "task_finished" and event["at"] < run.rows["settled"][0]["up_to"]
        if is_due and not heard[event["task_id"], event["result"]["status"]] and not run.is_near_a_loss([event["at"]]):
            yield f"no notice told that {event['task_id']} is {event['result']['status']}"
    statuses = Counter(task for task, _ in heard)
    if not run.losses:
        yield from (f"notices told of two endings of {task}" for task, count in statuses.items() if count > 1)
