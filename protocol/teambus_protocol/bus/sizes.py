"""The sizes of a namespace's streams, and how near to full they are.

A full log can store nothing, not even the deletion that would make room. So new work is turned away early: clients stop
submitting at one mark, and coordinators stop starting tasks at a higher one. The rest is for the work under way.
"""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path

import anyio

from teambus_protocol.bus.account import account
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import Names

ACCEPT_BELOW = 0.8
START_BELOW = 0.9
SHARE_OF_QUOTA = 0.5
SIZE_WITHOUT_QUOTA = 2**30
END_OF_DISK = 500_000_000
PLENTY = 4 * 2**30
"""With this much room, it is seldom looked at again."""


def _shares(names: Names) -> dict[str, float]:
    large = {names.sessions: 0.52, names.journals: 0.26, names.inboxes: 0.08, names.turns: 0.06, names.index: 0.05}
    return large | dict.fromkeys((names.registry, names.models, names.set_aside), 0.01)


async def stream_sizes(store: Store) -> dict[str, int]:
    """In bytes, by name. Empty if the streams need no size."""
    settings = store.bus.settings
    limits = (await account(store, settings.replicas or 1)).limits
    if not (total := settings.storage) and limits.max_bytes_required:
        total = int(limits.max_storage * SHARE_OF_QUOTA) if limits.max_storage > 0 else SIZE_WITHOUT_QUOTA
    largest = limits.storage_max_stream_bytes if limits.storage_max_stream_bytes > 0 else math.inf
    return {name: int(min(total * share, largest)) for name, share in _shares(store.names).items()} if total else {}


async def room_below(store: Store, mark: float, streams: Iterable[str]) -> float:
    """The bytes that the fullest of these streams, or a private bus's disk, may still take. It may be infinite."""
    infos = await anyio.amap(store.info, streams)
    sized = [info for info in infos if info.config.get("max_bytes", 0) > 0]
    rooms = [float(mark * info.config["max_bytes"] - info.state["bytes"]) for info in sized]
    folder = store.bus.settings.folder
    return min([*rooms, room_on_disk(folder, mark) if folder else math.inf])


def room_on_disk(folder: Path, mark: float) -> float:
    """The marks are those of the disk's last 500 MB, so that a large disk is not left a fifth empty."""
    disk = shutil.disk_usage(folder)
    return disk.free - (1 - mark) * min(disk.total, END_OF_DISK)


async def room_to_start(store: Store) -> float:
    names = store.names
    return await room_below(store, START_BELOW, (names.sessions, names.journals, names.turns, names.index))
