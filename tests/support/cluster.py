"""Forming a NATS cluster for certain.

In a few of a hundred first starts, NATS 2.10.27 leaves a running node out of the cluster until it is restarted.
"""

import contextlib
import time

_SECONDS_TO_JOIN = (5, 20, 20, 20)  # Restarted nodes wait longer than new ones before they hold an election.


def see_all_join(stores, restart):
    """Returns once the nodes with these store folders know each other. `restart` restarts them all."""
    for seconds in _SECONDS_TO_JOIN:
        give_up = time.monotonic() + seconds
        while time.monotonic() < give_up:
            if all(_peers_known_to(store) == len(stores) for store in stores):
                return
            time.sleep(0.05)
        restart()
    raise RuntimeError(f"The nodes at {', '.join(map(str, stores))} did not form a cluster.")


def _peers_known_to(store):
    with contextlib.suppress(FileNotFoundError):
        return int.from_bytes((store / "jetstream/$SYS/_js_/_meta_/peers.idx").read_bytes()[4:8], "little")
    return 0
