"""Forming a NATS cluster for certain.

In a few of a hundred first starts, NATS 2.10.27 leaves a running node out of the cluster. A restart does not
always mend that, so the nodes begin again with empty stores.
"""

import contextlib
import shutil
import time

_SECONDS_TO_JOIN = 6
_ATTEMPTS = 5


def see_all_join(stores, stop, start):
    """Returns once the new, running nodes with these store folders know each other."""
    for _ in range(_ATTEMPTS):
        give_up = time.monotonic() + _SECONDS_TO_JOIN
        while time.monotonic() < give_up:
            if all(_peers_known_to(store) == len(stores) for store in stores):
                return
            time.sleep(0.05)
        stop()
        for store in stores:
            shutil.rmtree(store / "jetstream")
        start()
    raise RuntimeError(f"The nodes at {', '.join(map(str, stores))} did not form a cluster.")


def _peers_known_to(store):
    with contextlib.suppress(FileNotFoundError):
        return int.from_bytes((store / "jetstream/$SYS/_js_/_meta_/peers.idx").read_bytes()[4:8], "little")
    return 0
