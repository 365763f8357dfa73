"""Starting a `nats-server` so that it shares a small machine well with the agents that it serves."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_SMALL_MACHINE_CORES = 4
_TIMER_SLACK_NANOSECONDS = 1_000_000
_GO_SETTINGS = {
    "GOMAXPROCS": "1",  # The spinning of idle threads costs the agents more than a second thread gives.
    "GOGC": "200",  # Half as many collections, for up to half as much memory again.
}


@contextlib.contextmanager
def unobtrusively() -> Iterator[dict[str, str]]:
    """Gives the environment for a Go program that this thread starts inside the block."""
    if (os.cpu_count() or 1) > _SMALL_MACHINE_CORES:
        yield dict(os.environ)
        return
    with contextlib.ExitStack() as undo:
        # Go's monitor thread would wake every 20 microseconds while there is work, and displace an agent each time.
        # A child inherits the slack of the thread that starts it. Only Linux has it, and a sandbox may refuse.
        with contextlib.suppress(OSError):
            slack = Path(f"/proc/{threading.get_native_id()}/timerslack_ns")
            before = slack.read_text()
            slack.write_text(str(_TIMER_SLACK_NANOSECONDS))
            undo.callback(slack.write_text, before)
        yield _GO_SETTINGS | dict(os.environ)
