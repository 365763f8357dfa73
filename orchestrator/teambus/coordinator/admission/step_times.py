"""How long one kind of step takes at each load.

Steps differ tenfold by themselves, so times are averaged as logarithms, and a difference counts only beyond its error.
Loads are grouped in bands: 1, then 2 and 3, then 4 to 7, and so on.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

ENOUGH_STEPS = 6
REMEMBERED_STEPS = 60


class Reading(NamedTuple):
    """What the latest turns of a kind have shown."""

    heaviest: float
    load: float
    now: float
    """The logarithm of their seconds a step."""
    unloaded: float
    """What that would have been at most with nothing queued."""
    error: float

    @staticmethod
    def mean(weighted: "list[tuple[Reading, float]]") -> "Reading":
        return Reading(
            math.prod(reading.heaviest**weight for reading, weight in weighted),
            math.prod(reading.load**weight for reading, weight in weighted),
            sum(reading.now * weight for reading, weight in weighted),
            sum(reading.unloaded * weight for reading, weight in weighted),
            math.hypot(*(reading.error * weight for reading, weight in weighted)),
        )


@dataclass
class Band:
    steps: int = 0
    mean: float = 0
    last: float = 0
    last_number: int = 0


class StepTimes:
    def __init__(self) -> None:
        self._bands: dict[int, Band] = {}
        self._number = 0
        self._old_before = 0
        """Times from before the step with this number may be of other work, or of a model in another mood."""
        self.variance = 0.25

    def add(self, load: int, log_seconds: float) -> None:
        self._number += 1
        self._old_before = max(self._old_before, self._number - 100 - 15 * load)
        if (level := load.bit_length()) in self._bands and self._is_old(level):
            self._bands = {other: band for other, band in self._bands.items() if not self._is_old(other)}
        band = self._bands.setdefault(level, Band())
        if band.steps:  # Neighbours have nearly the same load, so what they differ by is chance.
            self.variance += ((log_seconds - band.last) ** 2 / 2 - self.variance) / min(self._number, REMEMBERED_STEPS)
        band.steps, band.last, band.last_number = min(band.steps + 1, REMEMBERED_STEPS), log_seconds, self._number
        band.mean += (log_seconds - band.mean) / band.steps

    def unloaded(self, load: int) -> float:
        """The logarithm of the seconds that a step takes at most when nothing queues."""
        lighter = (band for level, band in self._bands.items() if level <= load.bit_length())
        return min(band.mean + 2 * self.error(band.steps) for band in lighter)

    def knows(self, load: int) -> bool:
        level = load.bit_length()
        return level in self._bands and self._bands[level].steps >= ENOUGH_STEPS and not self._is_old(level)

    def error(self, steps: int) -> float:
        return math.sqrt(self.variance / steps)

    def _is_old(self, level: int) -> bool:
        return self._bands[level].last_number < self._old_before
