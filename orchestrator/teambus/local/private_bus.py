"""A `nats-server` of our own, on loopback, that only this user can reach."""

import fcntl
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import anyio
import msgspec

from teambus.client import locate
from teambus.local.nats_binary import nats_server
from teambus.local.process import Process, dismiss, on_our_exit
from teambus.local.supervise import Child, Supervised
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable


class PrivateBus(Supervised):
    """Without a folder, its data ends with it."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__("nats-server")
        self._binary = nats_server()
        self._folder = (folder or Path(tempfile.mkdtemp(prefix="teambus-"))).absolute()
        self._sweeper = None if folder else on_our_exit('sleep 0.2; rm -rf "$1"', str(self._folder))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self._folder / locate.LOCK_FILE, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise BusUnavailable(
                f"Cannot keep the bus's data in {self._folder}: {error.strerror}. Set TEAMBUS_DATA to another folder."
            ) from None
        self._take_lock()
        # The address of the last run is kept if it can be, so that workers which were started by hand reconnect.
        last = locate.read_address(self._folder)
        port, token = (last.port, last.token) if last else (0, secrets.token_hex(24))
        self._address = locate.Address(_free_port(port), token)
        config = {"listen": f"127.0.0.1:{self._address.port}", "authorization": {"token": self._address.token}}
        self._write("nats.conf", msgspec.json.format(msgspec.json.encode(config)))
        self._write(locate.ADDRESS_FILE, msgspec.json.encode(self._address))
        if folder and folder.name == locate.DEFAULT_FOLDER.name:
            self._write(".gitignore", b"*\n")
        self.settings: Settings = self._address.settings()

    async def stop(self, grace: float) -> None:
        try:
            await super().stop(grace)
        finally:
            os.close(self._lock)
            if self._sweeper:
                dismiss(self._sweeper)
                shutil.rmtree(self._folder, ignore_errors=True)

    def _spawn(self) -> Process:
        command = [str(self._binary), "-c", str(self._folder / "nats.conf"), "-js", "-sd", str(self._folder)]
        with open(self._folder / "nats.log", "wb", opener=_private) as log:
            return Process(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, umask=0o077)

    async def _until_ready(self, process: Child) -> None:
        while not process.exited.is_set():
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._address.port)) == 0:
                    return
            await anyio.sleep(0.005)
        last_words = (self._folder / "nats.log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise BusUnavailable(f"nats-server did not start: {last_words}")

    def _take_lock(self) -> None:
        for _ in range(20):  # A client that is looking for the bus holds the lock for an instant.
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
        os.close(self._lock)
        raise BusUnavailable(f"Another process is starting a bus in {self._folder}. Run this again to join it.")

    def _write(self, name: str, data: bytes) -> None:
        with open(self._folder / f"{name}.new", "wb", opener=_private) as file:
            file.write(data)
        (self._folder / f"{name}.new").replace(self._folder / name)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
