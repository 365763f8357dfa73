"""When streamed text is read and passed on. To wake each process for each token would be half of what a task costs."""

import time

BATCH_SECONDS = 0.05
"""Text that comes this often looks smooth to a reader."""
SLACK_SECONDS = 0.005
"""Timers are no more exact, and a shorter pause saves nothing."""


def next_batch() -> float:
    """Returns when the next one is due, on the monotonic clock.

    All replies keep the same beat, so one wake-up of a worker, the server and a client serves them all.
    """
    return ((time.monotonic() + SLACK_SECONDS) // BATCH_SECONDS + 1) * BATCH_SECONDS
