"""Starting a `nats-server` so that it shares a small machine well with the agents that it serves."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_SMALL_MACHINE_CORES = 4
_TIMER_SLACK_NANOSECONDS = 1_000_000


@contextlib.contextmanager
def unobtrusively() -> Iterator[dict[str, str]]:
    """Gives the environment for a Go program that this thread starts inside the block."""
    if (os.cpu_count() or 1) > _SMALL_MACHINE_CORES:
        yield dict(os.environ)
        return
    # Linux keeps both settings for each thread, and a child inherits them. They are only hints, so they may be refused.
    with contextlib.ExitStack() as undo:
        if sys.platform == "linux":
            # Go's monitor thread would wake every 20 microseconds while there is work, and displace an agent each time.
            with contextlib.suppress(OSError):
                slack = Path(f"/proc/{threading.get_native_id()}/timerslack_ns")
                before = slack.read_text()
                slack.write_text(str(_TIMER_SLACK_NANOSECONDS))
                undo.callback(slack.write_text, before)
            # The server waits for a free core or its turn, and does not interrupt whoever has just written to it.
            with contextlib.suppress(OSError):
                if os.sched_getscheduler(0) == os.SCHED_OTHER:
                    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                    undo.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        # The spinning of Go's idle threads costs the agents more than a second thread gives. Collecting half as
        # often takes half as much memory again.
        yield {"GOMAXPROCS": "1", "GOGC": "200"} | dict(os.environ)
