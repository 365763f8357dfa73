"""The tasks that count against one agent's limit, and those that wait for room there."""

import math
import time
from collections import Counter
from typing import NamedTuple

from teambus.coordinator.admission.capacity import Capacity
from teambus.coordinator.admission.line import Line
from teambus.coordinator.admission.news import EndedTurn, Running
from teambus_protocol.schema.options import PRIORITIES, Priority

A_MOMENT = 0.5
"""Seconds. Nothing shorter is taken for a sign of anything."""


class Claim(NamedTuple):
    """What a task that wants room has in its favour."""

    priority: Priority
    has_begun: bool


CLAIMS = tuple(Claim(priority, has_begun) for priority in PRIORITIES for has_begun in (True, False))
"""Strongest first."""


class Lane:
    def __init__(self, deadline: float) -> None:
        self.capacity = Capacity(deadline)
        self.lines = {claim: Line() for claim in CLAIMS}
        self.tasks: dict[str, Running] = {}
        """By session. Those that are excused are not here."""
        self.has_door = False
        """Its agent is slow, so even tasks that have begun elsewhere need room here."""
        self.gives_way = False
        """Tasks wait at a door further on, and to start more here would slow those."""
        self.step_seconds, self.steps_in_a_turn = 0.0, 1.0
        """Of the agent's latest turns."""
        self._counts = Counter[Priority]()
        self._by_user = Counter[str]()
        self._last_ended = dict.fromkeys(PRIORITIES, -math.inf)

    @property
    def held(self) -> Priority | None:
        """The highest priority that waits for room."""
        return next((claim.priority for claim, line in self.lines.items() if line), None)

    @property
    def holds_begun_tasks(self) -> bool:
        return any(line for claim, line in self.lines.items() if claim.has_begun)

    def lets_in_newcomer(self, key: str, claim: Claim) -> bool:
        """It cannot pass those that wait with as strong a claim. If its session has a place, it takes that over."""
        ahead = (other for other in CLAIMS[: CLAIMS.index(claim) + 1] if other.priority == claim.priority)
        return not any(self.lines[other] for other in ahead) and self.has_room(claim, self.tasks.get(key))

    def has_room(self, claim: Claim, replacing: Running | None = None, for_user: str | None = None) -> bool:
        priority, limit = claim.priority, self.capacity.limits[claim.priority]
        if for_user is not None and self.tasks and not self._by_user[for_user]:
            limit += 1  # A place is kept, so that a user who has nothing here need not wait for another's task to end.
        alike = self._counts[priority] - (1 if replacing and replacing.priority == priority else 0)
        # Whatever must give way still gets one task in now and then, so that it never starves.
        is_starving = not alike and time.monotonic() > self._last_ended[priority] + self._a_few_turns()
        if self.gives_way and not claim.has_begun:
            return is_starving
        if priority == "normal":
            return alike < limit
        return is_starving or (self.held != "normal" and len(self.tasks) - (1 if replacing else 0) < limit)

    def add(self, key: str, task: Running) -> None:
        self.tasks[key] = task
        self._counts[task.priority] += 1
        self._by_user[task.user] += 1

    def remove(self, key: str) -> None:
        if task := self.tasks.pop(key, None):
            self._counts[task.priority] -= 1
            self._by_user[task.user] -= 1
            if not self._by_user[task.user]:
                del self._by_user[task.user]
            self._last_ended[task.priority] = time.monotonic()

    def note_pace(self, turn: EndedTurn) -> None:
        weight = 0.25 if self.step_seconds else 1
        self.step_seconds += (turn.step_seconds - self.step_seconds) * weight
        self.steps_in_a_turn += (turn.steps - self.steps_in_a_turn) * weight

    def learn(self, turn: EndedTurn, load: int) -> None:
        """`load` is how many tasks the lane had when that turn began."""
        if self.capacity.turn_ended(turn.kind, load, turn.step_seconds):
            self.capacity.review(self.held, Counter(kind for task in self.tasks.values() for kind in task.turns))

    def _a_few_turns(self) -> float:
        return max(3 * self.step_seconds * self.steps_in_a_turn, A_MOMENT)
