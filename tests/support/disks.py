"""A small disk of a test's own, and damage to a store's files."""

import contextlib
import shutil
import subprocess


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self, leave=0):
        with contextlib.suppress(OSError), (self.folder / "filler").open("wb", buffering=0) as filler:
            while not leave or shutil.disk_usage(self.folder).free > leave:
                filler.write(bytes(2**16))

    @contextlib.contextmanager
    def shrunk(self):
        """It is full at once, however large it is."""
        usage = shutil.disk_usage(self.folder)
        while subprocess.run(self._resize(shutil.disk_usage(self.folder).used + 2**16), capture_output=True).returncode:
            pass  # More was written meanwhile.
        try:
            self.fill()
            yield
        finally:
            subprocess.run(self._resize(usage.total), check=True)
            self.free()

    def _resize(self, size):
        return ["mount", "-o", f"remount,size={size}", self.folder]

    def free(self):
        (self.folder / "filler").unlink(missing_ok=True)


def can_make_disks():
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


@contextlib.contextmanager
def small_disk(folder, megabytes):
    """It is in memory. Making it needs root."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "teambus-test", folder], check=True)
    try:
        yield Disk(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def stream_folder(store, name):
    [folder] = store.glob(f"jetstream/*/streams/teambus_*_{name}")
    return folder


def cut_last_block(store, name, size):
    """As a power cut does to a server that does not sync. Its server must be down."""
    blocks = [block for block in stream_folder(store, name).glob("msgs/*.blk") if block.stat().st_size]
    if last := max(blocks, key=lambda block: int(block.stem), default=None):
        with last.open("r+b") as file:
            file.truncate(max(last.stat().st_size - size, 0))
