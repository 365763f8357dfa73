"""The limit on tasks under way, against a simulated model server that queues what it cannot serve."""

import heapq
import random
from collections import Counter
from statistics import fmean
from typing import NamedTuple

import pytest

from teambus.coordinator.admission.capacity import Capacity

CALLS = 4


class Outcome(NamedTuple):
    late: int
    use_of_model: float
    mean_load: float


def simulate(count, *, slots, seconds, spread=0, deadline=3600, priority="normal", seed=0, limit=None, triage=0):
    """All the tasks arrive at once. `seconds` is what a call takes, or a function of the time.

    With `triage`, a task's first call goes to another server, which takes that long and never queues.
    """
    chance, capacity, free_at = random.Random(seed), Capacity(deadline), [0] * slots
    calls, loads, now, waiting, late, served = [], [], 0, count, 0, 0

    under_way = Counter()

    def kind_of(number):
        return "triage" if triage and number == 1 else "desk"

    def call(started, number):
        nonlocal served
        under_way[kind_of(number)] += 1
        if kind_of(number) == "triage":
            return heapq.heappush(calls, (now + triage, now, len(calls) + 1, started, number))
        served += (takes := (seconds(now) if callable(seconds) else seconds) * chance.lognormvariate(0, spread))
        heapq.heappush(free_at, ends := max(heapq.heappop(free_at), now) + takes)
        return heapq.heappush(calls, (ends, now, len(calls) + 1, started, number))

    while waiting or calls:
        while waiting and len(calls) < (limit or capacity.limits[priority]):
            waiting -= 1
            call(now, 1)
        loads += [len(calls)] * bool(waiting)
        now, sent, load, started, number = heapq.heappop(calls)
        if capacity.turn_ended(kind_of(number), load, now - sent):
            capacity.review(priority if waiting else None, +under_way)
        under_way[kind_of(number)] -= 1
        if number < CALLS:
            call(started, number + 1)
        else:
            capacity.task_ended(load, (now - started) / deadline)
            late += now - started > deadline
    return Outcome(late, served / slots / now, fmean(loads or [count]))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("slots", "seconds", "spread"), [(1, 0.05, 0), (4, 0.2, 0), (10, 0.4, 0.5), (100, 0.4, 0.5)])
def test_an_overloaded_model_is_kept_busy_and_tasks_end_in_time(slots, seconds, spread, seed):
    server = {"slots": slots, "seconds": seconds, "spread": spread, "deadline": 12, "seed": seed}
    count = max(700, slots * 50)
    assert simulate(count, **server, limit=count).late > count * 0.9
    outcome = simulate(count, **server)
    assert outcome.late <= count * 0.02 and outcome.use_of_model > 0.8


@pytest.mark.parametrize("deadline", [20, 3600])
def test_a_quick_triage_does_not_hide_a_slow_desk(deadline):
    outcome = simulate(1000, slots=2, seconds=0.2, triage=0.005, deadline=deadline)
    assert not outcome.late and outcome.use_of_model > 0.9 and outcome.mean_load < 80


def test_the_limit_falls_when_the_model_slows():
    outcome = simulate(2000, slots=8, seconds=lambda now: 0.1 if now < 30 else 0.4, deadline=20)
    assert outcome.late <= 20 and outcome.use_of_model > 0.9


def test_a_model_that_never_queues_soon_gets_the_whole_burst():
    assert simulate(5000, slots=5000, seconds=1).mean_load > 500


@pytest.mark.parametrize("slots", [2, 8, 40])
def test_low_work_fills_the_model_and_keeps_its_queue_short(slots):
    outcome = simulate(3000, slots=slots, seconds=0.2, spread=0.2, priority="low")
    assert outcome.use_of_model > 0.8 and outcome.mean_load < 2 * slots
