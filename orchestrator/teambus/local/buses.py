"""Getting a bus to run teams on. The teams of one process share its private bus, which ends with the last of them."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import anyio

from teambus.client import locate
from teambus.local.private_bus import PrivateBus
from teambus_protocol.bus.settings import Settings

STOP_SECONDS = 30

_users: dict[PrivateBus, int] = {}
_parents_buses: list[PrivateBus] = []
_changing = anyio.Lock()


def _leave_to_parent() -> None:
    """A fork's teams get a bus of their own, since the parent's ends with the parent. Its clients may still use it."""
    global _changing
    _changing = anyio.Lock()
    for bus in _users:
        if bus.settings in locate.in_use:
            locate.in_use.remove(bus.settings)
            locate.inherited.append(bus.settings)
    _parents_buses.extend(_users)
    _users.clear()


os.register_at_fork(after_in_child=_leave_to_parent)


@contextlib.asynccontextmanager
async def bus_for_team(url: str | None, folder: Path | None, *, apart: bool = False) -> AsyncIterator[Settings]:
    """`folder` is where a private bus keeps its data, if one is needed and TEAMBUS_DATA names none.

    `apart` passes over the bus that is up in the folder, for a private one that keeps nothing.
    """
    async with _changing:
        settings = locate.chosen_bus(url) if apart else locate.find_bus(url)
        private = next((bus for bus in _users if bus.settings == settings), None)
        if settings is None:
            private = PrivateBus(None if apart else locate.data_folder() or folder)
            try:
                await private.start()
            except BaseException:
                await private.stop(0)
                raise
            locate.in_use.append(settings := private.settings)
        if private:
            _users[private] = _users.get(private, 0) + 1
    try:
        yield settings
    finally:
        if private:
            async with _changing:
                _users[private] -= 1
                if not _users[private]:
                    del _users[private]
                    locate.in_use.remove(settings)
                    await private.stop(STOP_SECONDS)
