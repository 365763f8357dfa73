"""A reading of the bus that many callers share."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")


class CachedRead(Generic[T]):
    """One reading serves everyone for a while. A slow one lasts longer, so it cannot hog the bus."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read, self._lock = read, anyio.Lock()
        self._good_until = -math.inf
        self._value: T

    async def get(self) -> T:
        async with self._lock:
            if (started := time.monotonic()) > self._good_until:
                self._value = await self._read()
                now = time.monotonic()
                self._good_until = now + min(max(0.5, 3 * (now - started)), 5)
            return self._value
