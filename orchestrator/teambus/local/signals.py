"""Stopping a serving process in good order."""

import asyncio
import functools
import os
import signal

import anyio

from teambus_protocol.telemetry.logs import log


def stop_on_signals() -> anyio.Event:
    """The first SIGTERM or Ctrl-C asks for a drain. A second ends the process at once, which loses nothing either."""
    stop, loop = anyio.Event(), asyncio.get_running_loop()

    def drain() -> None:
        log().info("stopping when the work in hand is done; signal again to stop at once")
        stop.set()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, drain)
    _keep_signals_from_forks()
    return stop


@functools.cache
def _keep_signals_from_forks() -> None:
    """A process that a tool forks inherits our handlers. A pool's SIGTERM would leave it running, and drain us."""
    ours = {signal.SIGINT, signal.SIGTERM}

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ours)

    def in_child() -> None:
        signal.set_wakeup_fd(-1)
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, ours), after_in_parent=unblock, after_in_child=in_child
    )
