"""An event loop on simulated time, so that an hour of waiting costs nothing and every run of a seed is the same."""

import asyncio
import selectors
from unittest import mock

START = 1_800_000_000.0


class Stuck(Exception):
    """Every task waits, and none of them for a time."""


class JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise Stuck
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = JumpingSelector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


def run(coroutine):
    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        clock = runner.get_loop().clock
        with mock.patch("time.time", lambda: START + clock.now), mock.patch("time.monotonic", lambda: clock.now):
            return runner.run(coroutine)
