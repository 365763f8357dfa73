"""The limit on requests in flight to one endpoint. It spans a process's event loops, which anyio's cannot."""

import asyncio
import os
import threading
from collections import OrderedDict


class RequestLimiter:
    """Admits requests in the order they came. The limit is the lowest that any open model asked for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limits: list[int] = []
        self._inside = 0
        self._waiting: OrderedDict[asyncio.Event, asyncio.AbstractEventLoop] = OrderedDict()

    def add_limit(self, limit: int) -> None:
        with self._lock:
            self._limits.append(limit)

    def remove_limit(self, limit: int) -> None:
        with self._lock:
            self._limits.remove(limit)
            self._admit()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._has_room():
                self._inside += 1
                return
            admitted = asyncio.Event()
            self._waiting[admitted] = asyncio.get_running_loop()
        try:
            await admitted.wait()
        except BaseException:
            with self._lock:
                if self._waiting.pop(admitted, None) is None:  # It was admitted just as it was cancelled.
                    self._inside -= 1
                    self._admit()
            raise

    async def __aexit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            self._admit()

    def _has_room(self) -> bool:
        return not self._limits or self._inside < min(self._limits)

    def _admit(self) -> None:
        while self._waiting and self._has_room():
            admitted, loop = self._waiting.popitem(last=False)
            self._inside += 1
            loop.call_soon_threadsafe(admitted.set)


_limiters: dict[str, RequestLimiter] = {}
os.register_at_fork(after_in_child=_limiters.clear)  # The parent's requests would never leave the child's copy.


def limiter_of(url: str) -> RequestLimiter:
    return _limiters.setdefault(url, RequestLimiter())
