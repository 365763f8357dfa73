"""Finding the turn that kills its worker, among all those that were running when it did.

Suspects run in groups, one group at a time. A group that lives is cleared, and one that dies is split again. The groups
are sized so that a turn's last attempt is made alone, since only then is a crash known to be its own doing.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import anyio

from teambus_protocol.bus.queue import Delivery

GATHER_SECONDS = 0.2
"""A dead worker's turns come back at nearly the same time."""
GROUP_SECONDS = 30
"""A group that has lived this long no longer keeps the next one waiting."""


@dataclass(eq=False)
class Suspect:
    attempts_left: int
    alone: bool = False
    called: anyio.Event = field(default_factory=anyio.Event)
    finished: anyio.Event = field(default_factory=anyio.Event)


def next_group(waiting: list[Suspect]) -> list[Suspect]:
    left = max(suspect.attempts_left for suspect in waiting)
    least_suspected = [suspect for suspect in waiting if suspect.attempts_left == left]
    if left > 1 and len(least_suspected) < len(waiting):  # There was a crash without them.
        return least_suspected
    count = len(least_suspected)
    return least_suspected[: max(min(round(count ** (1 - 1 / max(left, 1))), count - 1), 1)]


class Suspects:
    def __init__(self, slots: anyio.CapacityLimiter) -> None:
        self._slots = slots
        self._waiting: list[Suspect] = []
        self._arrived = anyio.Event()

    @contextlib.asynccontextmanager
    async def trial(self, delivery: Delivery, attempts_left: int) -> AsyncIterator[bool]:
        """Waits for the turn's group to be called, and says whether it has the process to itself."""
        delivery.free_slot()
        self._waiting.append(suspect := Suspect(attempts_left))
        self._arrived.set()
        try:
            await suspect.called.wait()
            await delivery.take_slot()
            yield suspect.alone
        finally:
            suspect.finished.set()
            if not suspect.called.is_set():
                self._waiting.remove(suspect)

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            await anyio.sleep(GATHER_SECONDS)
            self._arrived = anyio.Event()
            while self._waiting:
                await self._try(next_group(self._waiting))

    async def _try(self, group: list[Suspect]) -> None:
        concurrency, alone = self._slots.total_tokens, len(group) == 1
        if alone:  # It gets the one slot when the other turns have ended, and no more start until it has.
            self._slots.total_tokens = 1
        for suspect in group:
            self._waiting.remove(suspect)
            suspect.alone = alone
            suspect.called.set()
        with anyio.move_on_after(None if alone else GROUP_SECONDS):
            for suspect in group:
                await suspect.finished.wait()
        self._slots.total_tokens = concurrency
