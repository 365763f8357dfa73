"""How many tasks a lane can have under way, judged from what its agents get done. There is no I/O or clock here.

Each turn that ends tells how long a step took, and at what load: how many tasks were under way when it began. If steps
at a load of 60 take three times as long as at a light load, the team is really working on 20 tasks, and the rest only
queue while their deadlines run. The limit is a small multiple of that 20. While steps are not slowed, it grows.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from statistics import fmean

from teambus.coordinator.admission.step_times import Reading, StepTimes
from teambus_protocol.schema.options import PRIORITIES, Priority

HEADROOM = 2.0
SHORT_QUEUE = 1.05
"""The headroom of work that someone else's task will have to queue behind."""
STEP_SECONDS = 4
"""Normal work may also slow a step to this, so that a burst for a quick model soon starts whole."""
FEW = 4
CAREFUL_GROWTH = 1.25
FASTEST_CHANGE = 4
SHARE_KNOWN_TO_GROW = 0.75
SHARE_OF_DEADLINE = 0.5
SHARE_WHEN_NOT_SLOWED = 0.8
USUAL_STEPS = 4
"""In a task, until one has ended."""


class Capacity:
    def __init__(self, deadline: float) -> None:
        self._deadline, self._step_seconds = deadline, min(STEP_SECONDS, deadline / 16)
        self._at_rest: dict[Priority, float] = {"normal": min(max(deadline, 8), 32), "low": FEW}
        self._times = defaultdict[Hashable, StepTimes](StepTimes)
        self._recent: defaultdict[Hashable, list[tuple[int, float, float]]] = defaultdict(list)
        """By kind: the `load`, `now` and `unloaded` of each turn since its last reading."""
        self._readings: dict[Hashable, Reading] = {}
        self._heaviest = self._ended = 0
        self._in_time = deque[float](maxlen=8)
        """For each of the last tasks, the load at which it would have used its share of the deadline."""
        self.is_shared = False
        """Tasks of named users have come. Normal work then keeps the queue short too, for the next user's sake."""
        self.rest()

    def rest(self) -> None:
        """Nothing has been running, and the limits that held before may no longer."""
        self.limits = dict(self._at_rest)
        self._has_slowed = False
        self._recent.clear()
        self._readings.clear()
        self._in_time.clear()

    def limit_to(self, most: dict[Priority, float]) -> None:
        self.limits = {priority: min(limit, most[priority]) for priority, limit in self.limits.items()}

    def task_ended(self, load: int, share_of_deadline: float) -> None:
        self._in_time.append(load * SHARE_OF_DEADLINE / max(share_of_deadline, 0.001))

    def turn_ended(self, kind: Hashable, load: int, step_seconds: float) -> bool:
        """Only turns of one `kind` are compared. Returns whether enough have ended for a `review`."""
        times, log_seconds = self._times[kind], math.log(max(step_seconds, 0.001))
        times.add(load, log_seconds)
        self._heaviest = max(self._heaviest, load) if self._ended else load
        self._ended += 1
        self._recent[kind].append((load, log_seconds, times.unloaded(load)))
        return self._ended >= max(self._heaviest / 2, min(4 + 24 * times.variance, 32))

    def review(self, held: Priority | None, under_way: Counter[Hashable]) -> None:
        """`held` is the highest priority that is being held back. `under_way` counts the open turns of each kind.

        Each kind weighs as much as the time that tasks spend in it, so a quick triage cannot hide a slow desk.
        """
        self._ended = 0
        for kind, turns in list(self._recent.items()):
            if len(turns) >= under_way[kind] / 2:  # The first to leave a queue say nothing of its length.
                loads, now, unloaded = zip(*self._recent.pop(kind), strict=True)
                error = self._times[kind].error(len(turns))
                self._readings[kind] = Reading(max(loads), fmean(loads), fmean(now), fmean(unloaded), error)
        known = Counter({kind: count for kind, count in under_way.items() if kind in self._readings})
        weights = {kind: count * math.exp(self._readings[kind].now) for kind, count in known.items()}
        before, total = dict(self.limits), sum(weights.values())
        if weights:
            reading = Reading.mean([(self._readings[kind], weight / total) for kind, weight in weights.items()])
            self._set_limits(reading, self._times[max(weights, key=weights.__getitem__)], held)
        if not held or known.total() < under_way.total() * SHARE_KNOWN_TO_GROW:
            self.limit_to(before)

    def _set_limits(self, reading: Reading, times: StepTimes, held: Priority | None) -> None:
        heaviest, load, now, unloaded, error = reading
        slowdown = max(math.exp(now - error - unloaded), 1)
        self._has_slowed |= slowdown > 1
        for priority in PRIORITIES:
            if priority == "normal" and not self.is_shared:
                headroom = max(HEADROOM, self._step_seconds / math.exp(unloaded))
            elif slowdown == 1:
                headroom = CAREFUL_GROWTH if self._has_slowed else HEADROOM
            else:
                headroom = SHORT_QUEUE
            gain = min(max(headroom / slowdown, 1 / FASTEST_CHANGE), FASTEST_CHANGE)
            limit, light = (load if slowdown > 1 else heaviest) * gain, max(int(load / slowdown / 2), 1)
            if priority == held and slowdown > 1 and not times.knows(light):
                limit = light  # Only a load at which nothing should queue can show whether that is so.
            in_time = fmean(self._in_time or [load * self._deadline * SHARE_OF_DEADLINE / USUAL_STEPS / math.exp(now)])
            if slowdown == 1 and times.knows(light):  # Tasks that are long by nature gain nothing by being fewer.
                in_time = max(in_time * SHARE_WHEN_NOT_SLOWED / SHARE_OF_DEADLINE, self._at_rest["normal"])
            limit = min(limit, in_time)
            self.limits[priority] = max(limit, 1 if held in (priority, "normal") else self._at_rest[priority])
