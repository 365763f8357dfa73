"""How many turns a process runs at once, and letting a suspect turn run alone."""

import asyncio
from collections import deque


class Gate:
    """First come, first served, so a turn that must run alone is not starved by the others."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def enter(self, *, alone: bool) -> int:
        """Returns the number of places taken, which `leave` wants back."""
        places = self._capacity if alone else 1
        if not self._waiting and places <= self._free:
            self._free -= places
            return places
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append((places, admitted))
        try:
            await admitted
        except BaseException:
            self.leave(0 if admitted.cancelled() else places)
            raise
        return places

    def leave(self, places: int) -> None:
        self._free += places
        while self._waiting and (self._waiting[0][1].cancelled() or self._waiting[0][0] <= self._free):
            places, admitted = self._waiting.popleft()
            if not admitted.cancelled():
                self._free -= places
                admitted.set_result(None)
