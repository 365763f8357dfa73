"""Holding requests back from a server that refuses them, in one process.

A server that refuses one request while it works on others is full, so no more than that many are sent at once. The
number then grows, slowly at first. One that refuses a lone request is down, and each such failure lengthens the pause
between requests. So an outage sees only a few probes, which are real requests, and the work returns gradually.
"""

import contextlib
import math
import time

import anyio

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 4.0
PAUSE_AFTER_AN_ANSWER = 0.25
DOUBLES_WITHIN = 2.0
"""Twice as many requests may be in flight after two answers' time without a refusal, or after this many seconds."""
FORGOTTEN_AFTER = 60
"""With no failure for this long, the next one begins a new outage."""


class Outage:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pause, self._doubles_after = 0.0, DOUBLES_WITHIN
        self._began: float | None = None
        self._sent_at = self._slowed_at = self._refused_at = self._not_before = -math.inf
        self._in_flight, self._accepted = 0, 1
        self._newcomers, self._line, self._changed = anyio.Lock(), anyio.Lock(), anyio.Event()
        self.cause = ""

    @property
    def is_on(self) -> bool:
        """The server has failed several times in a row, or has asked us to wait."""
        return self._began is not None and (self._pause > PAUSE_AFTER_AN_ANSWER or self._not_before > time.monotonic())

    @property
    def holds_requests(self) -> bool:
        return self._newcomers.locked() or self._line.locked() or self._seconds_to_wait() > 0

    async def wait_turn(self, *, was_refused: bool) -> None:
        """A request that was refused goes before those that have not been tried. Call `end_turn` when it has ended."""
        if self.holds_requests:
            async with contextlib.nullcontext() if was_refused else self._newcomers, self._line:
                while (seconds := self._seconds_to_wait()) > 0:
                    self._changed = anyio.Event()
                    with anyio.move_on_after(seconds):
                        await self._changed.wait()
        self._sent_at = time.monotonic()
        self._in_flight += 1

    def end_turn(self) -> None:
        self._in_flight -= 1
        self._changed.set()

    def note_answer(self, seconds: float) -> None:
        self._doubles_after += (min(2 * seconds, DOUBLES_WITHIN) - self._doubles_after) / 4
        self._began, self._pause = None, min(self._pause, PAUSE_AFTER_AN_ANSWER) * 0.5
        self._pause *= self._pause > FIRST_PAUSE / 10

    def note_failure(self, sent_at: float, cause: str, retry_after: float) -> bool:
        """Whether the request should wait for the server, which it does not beyond the timeout."""
        now, others = time.monotonic(), self._in_flight - 1
        if self._began is None or now > self._not_before + FORGOTTEN_AFTER:
            self._began = now
        self._accepted, self._refused_at = max(others, 1), now
        if not others and sent_at >= self._slowed_at:  # Requests that were under way together count as one.
            self._pause, self._slowed_at = min(max(self._pause * 1.3, FIRST_PAUSE), LONGEST_PAUSE), now
        waits = now + retry_after < self._began + self._timeout
        self.cause, self._not_before = cause, max(self._not_before, now + retry_after * waits)
        return waits

    def _seconds_to_wait(self) -> float:
        """None once the timeout has passed: each request is then tried once, and fails."""
        doublings = max(math.log2((self._in_flight + 1) / self._accepted), 0)
        has_room_at = self._refused_at + self._doubles_after * math.sqrt(doublings)
        until = max(self._sent_at + self._pause, self._not_before, has_room_at)
        return min(until, self._began + self._timeout if self._began else math.inf) - time.monotonic()
