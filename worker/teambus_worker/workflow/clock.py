"""A workflow's time, and its asyncio timers.

The time is read once in each moment, and noted together with the timers that began then. A timer never fires by itself,
but only when the history says that it is due.
"""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from teambus_worker.workflow.history import History, Item
from teambus_worker.workflow.notes import Notes

_KEY = "clock at "


class Reading(msgspec.Struct):
    """The note of one moment."""

    now: float
    timers: list[tuple[float, float]] = []
    """Each as its length in seconds, and when it is due."""


@dataclass(order=True)
class Timer:
    when: float
    number: int
    seconds: float = field(compare=False)
    handle: asyncio.TimerHandle = field(compare=False)
    fire: Callable[[], object] = field(compare=False)
    noted_at: float = field(compare=False, default=math.inf)
    """The position in the history of an earlier run's note of it."""


class Clock:
    def __init__(self, history: History, notes: Notes) -> None:
        self._history = history
        self._notes = notes
        self.latest = 0.0
        self._read_at: str | None = None
        self._timers: list[Timer] = []
        """A heap."""
        self._new: list[Timer] = []
        self._numbers = itertools.count()
        self._used_keys: set[str] = set()

    def now(self) -> float:
        """Returns the time, in Unix seconds, at which the function first came to where it is."""
        if self._read_at != self._notes.moment:
            self._read_at = self._notes.moment
            note = self._notes.find(_KEY + self._read_at)
            self.latest = _reading_in(note).now if note else max(time.time(), self.latest)
        return self.latest

    def add_timer(self, handle: asyncio.TimerHandle, fire: Callable[[], object]) -> None:
        seconds = handle.when() - self.now()
        if seconds <= 0:
            fire()
        elif seconds < math.inf:
            self._new.append(Timer(handle.when(), next(self._numbers), round(seconds, 3), handle, fire))

    def next_timer(self) -> Timer | None:
        while self._timers and self._timers[0].handle.cancelled():
            heapq.heappop(self._timers)
        return self._timers[0] if self._timers else None

    def fire_next(self) -> None:
        timer = heapq.heappop(self._timers)
        self.latest = max(self.latest, timer.when)
        timer.fire()

    def restart_timers(self) -> None:
        """Gives each timer its whole length again, as a retry does."""
        self._new, self._timers = sorted(self._timers), []
        for timer in self._new:
            timer.when = self.now() + timer.seconds

    def end_moment(self) -> None:
        """Notes the timers that have begun in this moment, or gives them the times that an earlier run noted."""
        if self._read_at != self._notes.moment:
            return
        timers = [timer for timer in self._new if not timer.handle.cancelled()]
        key = _KEY + self._notes.moment
        if note := self._notes.find(key) or self._note_left_by_other_code(timers):
            self._used_keys.add(note.message.call_id)
            _give_noted_times(timers, _reading_in(note).timers)
            for timer in timers:
                timer.noted_at = note.position
        self._notes.add(key, Reading(self.latest, [(timer.seconds, timer.when) for timer in timers]))
        self._used_keys.add(key)
        for timer in timers:
            heapq.heappush(self._timers, timer)
        self._new = []

    def _note_left_by_other_code(self, timers: list[Timer]) -> Item | None:
        """A release that adds or removes a step just before a timer moves it to another moment. It keeps its time."""
        lengths = [timer.seconds for timer in timers]
        for key, note in self._history.notes.items() if timers else ():
            is_left = key not in self._used_keys and key.startswith(_KEY) and not note.is_optional
            if is_left and [seconds for seconds, _ in _reading_in(note).timers] == lengths:
                return note
        return None


def _give_noted_times(timers: list[Timer], noted: list[tuple[float, float]]) -> None:
    """A timer that has begun keeps its time, also if its length is random or a release has changed it."""
    unclaimed = list(noted)
    changed = []
    for timer in timers:
        if same := next((each for each in unclaimed if each[0] == timer.seconds), None):
            unclaimed.remove(same)
            timer.when = same[1]
        else:
            changed.append(timer)
    if len(changed) == len(unclaimed):
        for timer, (_, when) in zip(changed, unclaimed, strict=True):
            timer.when = when


def _reading_in(note: Item) -> Reading:
    return msgspec.json.decode(note.message.content, type=Reading)
