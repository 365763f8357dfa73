"""Deciding when a task may start, so that those which have started finish first.

This is one coordinator's memory of the tasks that it is running, and it is only a guide. What is durable is in the
store: a task that is held back is marked so in its log, and has a ticket in a queue that any coordinator may take.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

import anyio

from teambus.coordinator.capacity import FEW, Capacity
from teambus.core.state import State, Thread
from teambus_protocol.schema.changes import Entry, TaskFinished, TurnEnded
from teambus_protocol.schema.options import PRIORITIES, Priority
from teambus_protocol.schema.steps import ModelStep


class UnderWay(NamedTuple):
    priority: Priority
    load: int
    heard: float
    turns: tuple[Hashable, ...]
    """The kinds of its open turns."""


class Admission:
    def __init__(self, deadline: float) -> None:
        self._deadline, self._capacity = deadline, Capacity(deadline)
        self._running: dict[str, UnderWay] = {}
        """By session. The one that has been silent for longest comes first."""
        self._counts = Counter[Priority]()
        self._waiting = {priority: deque[tuple[str, anyio.Event]]() for priority in PRIORITIES}
        self._turn_seconds, self._low_ran_at = 0.0, -math.inf
        self._store_is_full = False
        self._learns_from = -math.inf
        """The tasks that started earlier teach nothing."""

    @property
    def held(self) -> Priority | None:
        """The highest priority that waits for room."""
        return next((priority for priority in PRIORITIES if self._waiting[priority]), None)

    def room_for(self, key: str) -> list[Priority]:
        """The priorities with which this session may start a task now. It cannot pass those that wait."""
        own = self._running.get(key)
        return [each for each in PRIORITIES if not self._waiting[each] and self._has_room(each, own and own.priority)]

    async def wait_for_room(self, key: str, priority: Priority) -> None:
        """The session counts as running from then on, until `note` says otherwise."""
        self._waiting[priority].append((key, admitted := anyio.Event()))
        self._admit()
        await admitted.wait()

    def counts(self, key: str) -> bool:
        return key in self._running

    def note(self, key: str, state: State) -> None:
        """A task that only waits for a person, or for a time, takes up no room."""
        self._forget(key)
        if state.task and (turns := tuple(_kind_of(thread) for thread in state.task.threads.values() if thread.turn)):
            self._count(key, state.task.options.priority, turns)
        elif self.held:
            self._admit()
        elif not self._running:
            self._capacity.rest()

    def learn(self, key: str, before: State, entry: Entry) -> None:
        if not (task := before.task) or task.started < self._learns_from:
            return
        load = self._running[key].load if key in self._running else len(self._running) + 1
        for change in entry.changes:
            if isinstance(change, TurnEnded) and change.steps and (thread := task.threads.get(change.thread)):
                if thread.turn and thread.turn.number == change.number:
                    seconds = entry.at - thread.turn.opened
                    steps = max(sum(isinstance(step, ModelStep) for step in change.steps), 1)
                    self._turn_seconds += (seconds - self._turn_seconds) / 8
                    if self._capacity.turn_ended(_kind_of(thread), load, seconds / steps):
                        under_way = Counter(kind for each in self._running.values() for kind in each.turns)
                        self._capacity.review(self.held, under_way)
            elif isinstance(change, TaskFinished) and change.result.task_id == task.id:
                self._capacity.task_ended(load, 1 - (task.deadline - (task.paused_at or entry.at)) / self._deadline)
        self._admit()

    def silent(self) -> list[str]:
        """The sessions that have not been heard of for much longer than a turn takes."""
        since = self._a_while_ago()
        return [key for key, task in self._running.items() if task.heard < since]

    def discount(self, silent: list[str], busy: int) -> None:
        """Stops counting silent tasks beyond the `busy` ones, which wait for a model or a worker's slot.

        The others are in a long tool, or wait for an absent agent, or have ended at another coordinator. None of that
        is overload, and to wait for them could be to wait for ever.
        """
        idle = silent[: max(len(self._running) - busy, 0)]
        for key in idle:
            self._forget(key)
        if held := self.held:
            self._capacity.limits[held] += len(idle)
        self._admit()

    def start_slowly(self) -> None:
        """For a coordinator that starts under overload.

        It would take the pace of the tasks that are under way for the model's best, and let in as many again.
        """
        self._learns_from = time.time()
        self._capacity.limit_to(dict.fromkeys(PRIORITIES, FEW))

    def set_store_full(self, full: bool) -> None:
        self._store_is_full = full
        self._admit()

    def _has_room(self, priority: Priority, own: Priority | None = None) -> bool:
        """`own` is the priority of a task whose place would be taken over."""
        limit, others = self._capacity.limits[priority], self._counts[priority] - (own == priority)
        if self._store_is_full:
            return False
        if priority == "normal":
            return others < limit
        is_starving = not others and self._low_ran_at < self._a_while_ago()
        return is_starving or (not self._waiting["normal"] and len(self._running) - bool(own) < limit)

    def _a_while_ago(self) -> float:
        return time.monotonic() - max(3 * self._turn_seconds, 0.5)

    def _admit(self) -> None:
        for priority, line in self._waiting.items():
            while line and self._has_room(priority):
                key, admitted = line.popleft()
                self._forget(key)
                self._count(key, priority)
                admitted.set()

    def _count(self, key: str, priority: Priority, turns: tuple[Hashable, ...] = ()) -> None:
        self._running[key] = UnderWay(priority, len(self._running) + 1, time.monotonic(), turns)
        self._counts[priority] += 1

    def _forget(self, key: str) -> None:
        if task := self._running.pop(key, None):
            self._counts[task.priority] -= 1
            if task.priority == "low":
                self._low_ran_at = time.monotonic()


def _kind_of(thread: Thread) -> Hashable:
    """An agent's first turn of a task is often unlike its later ones."""
    return thread.turn and thread.turn.queue, bool(thread.turns_taken)
