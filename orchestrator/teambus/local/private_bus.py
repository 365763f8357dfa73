"""A `nats-server` of our own, on loopback, that only this user can reach."""

import contextlib
import errno
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from collections import deque
from pathlib import Path

import anyio
import msgspec

from teambus.client import locate
from teambus.local import bus_folder
from teambus.local.nats_binary import nats_server, syncing_nats_server
from teambus.local.process import Process, dismiss, on_our_exit
from teambus.local.supervise import Child, Supervised
from teambus_protocol.bus.connection import Bus, NoReply
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.sizes import room_on_disk
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log

PROBE_SECONDS = 2
PROBES_UNANSWERED = 3
DISK_IS_FULL = 0.99
_CANNOT_WRITE_AGAIN = (b"critical write error", b"will be disabled")
"""After one of these in its log, a server answers, and refuses all writes until it is restarted."""
_NO_SYNC = (
    "this nats-server cannot sync each write, and no later one was found, so a power cut can lose the last two "
    "minutes. Put NATS 2.10 or later on PATH"
)


class PrivateBus(Supervised):
    """Without a folder, its data ends with it."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__("nats-server")
        syncing = syncing_nats_server() if folder else None
        self._binary = syncing or nats_server()
        self._folder = (folder or Path(tempfile.mkdtemp(prefix="teambus-"))).absolute()
        self._sweeper = None if folder else on_our_exit('sleep 0.2; rm -rf "$1"', str(self._folder))
        self._last_words: deque[bytes] = deque(maxlen=1)
        self._cannot_write = False
        try:
            with contextlib.ExitStack() as unless_ready:
                self._lock = bus_folder.lock(self._folder)
                unless_ready.callback(os.close, self._lock)
                self._address = self._configure(syncs=bool(syncing))
                if folder:
                    bus_folder.mark_running(self._folder)
                unless_ready.pop_all()
        except OSError as error:
            remedy = "Make room on its disk" if error.errno == errno.ENOSPC else "Set TEAMBUS_DATA to another folder"
            raise BusUnavailable(f"Cannot keep the bus's data in {self._folder}: {error.strerror}. {remedy}.") from None
        if folder and not syncing:
            log().warning(_NO_SYNC)
        self.settings: Settings = self._address.settings(self._folder)

    def _configure(self, *, syncs: bool) -> locate.Address:
        # The address of the last run is kept if it can be, so that workers which were started by hand reconnect.
        last = locate.read_address(self._folder)
        if last and last.syncs_each_write and not syncs:
            raise BusUnavailable(
                f"The data in {self._folder} was written by NATS 2.10 or later, and an earlier server could damage it. "
                "Put such a nats-server on PATH."
            )
        port, token = (last.port, last.token) if last else (0, secrets.token_hex(24))
        address = locate.Address(_free_port(port), token, syncs)
        # By itself the server takes a share of what is free, and will not start once its own data has passed that.
        # Clients and coordinators stop short of the disk's end; see `bus/sizes.py`.
        jetstream: Json = {"max_file_store": shutil.disk_usage(self._folder).total}
        if syncs:
            jetstream["sync_interval"] = "always"
        config = {"listen": f"127.0.0.1:{address.port}", "authorization": {"token": token}, "jetstream": jetstream}
        bus_folder.write(self._folder / "nats.conf", msgspec.json.format(msgspec.json.encode(config)))
        bus_folder.write(self._folder / locate.ADDRESS_FILE, msgspec.json.encode(address))
        if self._folder.name == locate.DEFAULT_FOLDER.name:
            bus_folder.write(self._folder / ".gitignore", b"*\n")
        return address

    async def stop(self, grace: float) -> None:
        try:
            await super().stop(grace)
            bus_folder.mark_stopped(self._folder)
        finally:
            os.close(self._lock)
            if self._sweeper:
                dismiss(self._sweeper)
                shutil.rmtree(self._folder, ignore_errors=True)

    def _spawn(self) -> Process:
        command = [str(self._binary), "-c", str(self._folder / "nats.conf"), "-sd", str(self._folder)]
        ours, theirs = os.pipe()
        self._cannot_write = False
        self._log_reader = threading.Thread(target=self._read_log, args=[ours], daemon=True)
        self._log_reader.start()
        with os.fdopen(theirs, "wb") as output:
            return Process(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, umask=0o077)

    def _read_log(self, pipe: int) -> None:
        """The log comes through us, since its file may be on the very disk that is full."""
        with os.fdopen(pipe, "rb") as lines:
            for number, line in enumerate(lines):
                self._last_words.append(line)
                self._cannot_write |= any(sign in line.lower() for sign in _CANNOT_WRITE_AGAIN)
                mode = "ab" if number else "wb"
                with (
                    contextlib.suppress(OSError),
                    open(self._folder / "nats.log", mode, opener=bus_folder.private) as file,
                ):
                    file.write(line)

    async def _until_ready(self, process: Child) -> None:
        while not process.exited.is_set():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._address.port)) == 0:
                    return
            await anyio.sleep(0.005)
        self._log_reader.join(1)
        raise BusUnavailable(
            f"nats-server did not start: {b''.join(self._last_words).decode(errors='replace').strip()}"
        )

    async def _until_stuck(self) -> None:
        """A server that could not write hangs, or refuses writes for good. It is restarted once its disk has room."""
        unanswered, was_full = 0, False
        while True:
            await anyio.sleep(PROBE_SECONDS)
            is_full = room_on_disk(self._folder, DISK_IS_FULL) <= 0
            if is_full and not was_full:
                log().error("the bus's disk is full, and work waits until it has room", folder=str(self._folder))
            was_full, unanswered = is_full, 0 if await self._answers() else unanswered + 1
            if not is_full and (self._cannot_write or unanswered >= PROBES_UNANSWERED):
                log().error("the bus has stopped working, and is being restarted", folder=str(self._folder))
                return

    async def _answers(self) -> bool:
        """The list of streams needs each stream's lock, so one that hangs shows."""
        with contextlib.suppress(BusUnavailable, NoReply):
            bus = await Bus.open(self.settings, "watchdog")
            try:
                await bus.request(f"{bus.api}.STREAM.LIST", b"", PROBE_SECONDS)
                return True
            finally:
                await bus.close()
        return False


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
