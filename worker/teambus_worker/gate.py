"""How many turns a process runs at once, and letting a suspect turn run alone."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator


class Gate:
    """First come, first served, so a turn that must run alone is not starved by the others."""

    def __init__(self, capacity: int) -> None:
        self._capacity = self._free = capacity
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @contextlib.asynccontextmanager
    async def enter(self, *, alone: bool) -> AsyncIterator[None]:
        places = self._capacity if alone else 1
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append((places, admitted))
        self._admit()
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._free += places
            self._admit()

    def _admit(self) -> None:
        while self._waiting and (self._waiting[0][1].cancelled() or self._waiting[0][0] <= self._free):
            places, admitted = self._waiting.popleft()
            if not admitted.cancelled():
                self._free -= places
                admitted.set_result(None)
