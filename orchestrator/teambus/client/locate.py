"""Finding the bus: the one that is named, or a private one that is up."""

import fcntl
import os
from dataclasses import replace
from pathlib import Path

import msgspec

from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable

DATA_VARIABLE = "TEAMBUS_DATA"
DEFAULT_FOLDER = Path(".teambus")
ADDRESS_FILE = "address.json"
LOCK_FILE = "lock"


class Address(msgspec.Struct, frozen=True):
    port: int
    token: str
    syncs_each_write: bool = False

    def settings(self, folder: Path) -> Settings:
        plain = Settings.from_environment()
        kept = {name: getattr(plain, name) for name in ("namespace", "lease", "retention", "storage")}
        url = f"nats://127.0.0.1:{self.port}"
        return Settings(url, self.token, folder=folder.absolute(), syncs_each_write=self.syncs_each_write, **kept)


in_use: list[Settings] = []
"""The buses that this process has started or was started on, so that a `Client()` made in it finds its team."""
inherited: list[Settings] = []
"""The private buses of the process that this one is a fork of."""


def find_bus(url: str | None = None) -> Settings | None:
    return chosen_bus(url) or bus_in_folder()


def chosen_bus(url: str | None = None) -> Settings | None:
    """The bus that the user named, or that this process is already on."""
    settings = Settings.from_environment()
    if url or settings.url:
        return replace(settings, url=url or settings.url)
    return in_use[-1] if in_use else None


def bus_in_folder() -> Settings | None:
    folder = data_folder() or DEFAULT_FOLDER
    address = read_address(folder) if _is_locked(folder) else None
    return address.settings(folder) if address else None


def require_bus(url: str | None = None) -> Settings:
    if settings := chosen_bus(url) or next(reversed(inherited), None) or bus_in_folder():
        return settings
    raise BusUnavailable("No bus is up in this folder. Start one with `teambus up APP`, or name one with NATS_URL.")


def data_folder() -> Path | None:
    return Path(text).expanduser() if (text := os.environ.get(DATA_VARIABLE)) else None


def read_address(folder: Path) -> Address | None:
    try:
        return msgspec.json.decode((folder / ADDRESS_FILE).read_bytes(), type=Address)
    except (OSError, msgspec.DecodeError):
        return None


def _is_locked(folder: Path) -> bool:
    """A private bus's owner holds a lock, which the system lets go however that process ends."""
    try:
        with (folder / LOCK_FILE).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
