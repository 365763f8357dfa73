"""A private bus's folder: its lock, its files, and knowing a restored copy from the store itself."""

import contextlib
import fcntl
import os
import shutil
import time
from pathlib import Path

from teambus.client import locate
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.schema.folders import cache_folder
from teambus_protocol.schema.ids import new_id
from teambus_protocol.telemetry.logs import log

_STAMP = "stamp"
_RUNNING = "running"
"""It is there unless the bus was stopped in good order. It holds the stamp's inode and time, which no copy keeps."""
_STARTS = "starts"
"""It holds the store's id, and how often it has been started. The user's cache has the highest count of any copy."""


def lock(folder: Path) -> int:
    """Returns the descriptor that holds the lock."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder / locate.LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o600)
    for _ in range(20):  # A client that is looking for the bus holds the lock for an instant.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            time.sleep(0.01)
    os.close(descriptor)
    raise BusUnavailable(f"Another process is starting a bus in {folder}. Run this again to join it.")


def write(path: Path, data: bytes) -> None:
    """A crash leaves the old content or the new. A file that needs no change needs no room on the disk."""
    if not path.exists() or path.read_bytes() != data:
        with open(draft := path.with_name(f"{path.name}.new"), "wb", opener=private) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def mark_running(folder: Path) -> None:
    """A copy whose original went on first loses its journals, which tells coordinators that its tasks did too."""
    write(folder / _STAMP, b"")
    stamp = (folder / _STAMP).stat()
    identity = b"%d %d" % (stamp.st_ino, stamp.st_ctime_ns)
    store_id, starts = (folder / _STARTS).read_text().split() if (folder / _STARTS).exists() else (new_id(), "0")
    record = cache_folder() / "stores" / store_id
    most_starts = int(starts)
    with contextlib.suppress(OSError):
        most_starts = max(int(record.read_text()), most_starts)

    if (folder / _RUNNING).exists() and (folder / _RUNNING).read_bytes() != identity:
        _remove_journals(folder, "a running store")
    elif most_starts > int(starts):
        _remove_journals(folder, "a store that has run since")

    write(folder / _RUNNING, identity)
    write(folder / _STARTS, f"{store_id} {most_starts + 1}".encode())
    try:
        record.parent.mkdir(parents=True, exist_ok=True)
        write(record, b"%d" % (most_starts + 1))
    except OSError as error:
        log().warning("this start cannot be recorded, so a restored backup will not be known as old", cause=str(error))


def _remove_journals(folder: Path, original: str) -> None:
    log().warning(f"this is a copy of {original}, so the tasks that were at work in it will fail as unknown")
    for journals in folder.glob("jetstream/*/streams/teambus_*_journals"):
        shutil.rmtree(journals)


def mark_stopped(folder: Path) -> None:
    for name in (_RUNNING, _STAMP):
        (folder / name).unlink(missing_ok=True)
