"""A nats-server with JetStream and otherwise default settings, on loopback."""

import contextlib
import http.client
import json
from pathlib import Path

from benchmarks.speed.deployment import SERVER
from benchmarks.speed.machine import nats_binary
from benchmarks.speed.stage import Stage
from tests.support.nats_server import free_port


class Bus:
    def __init__(self, stage: Stage, binary: Path | None = None, *, syncs: bool = False) -> None:
        """`syncs` needs NATS 2.10."""
        folder, port, self._monitor = stage.folder(), free_port(), free_port()
        jetstream = {"store_dir": str(folder)} | ({"sync_interval": "always"} if syncs else {})
        (folder / "nats.conf").write_text(json.dumps({"jetstream": jetstream}, indent=1))
        command = [binary or nats_binary(), "-c", "nats.conf", "-a", "127.0.0.1", "-p", port, "-m", self._monitor]
        self.server = stage.start(SERVER, command, folder)
        self.server.wait_for_log("Server is ready")
        self.env = {"NATS_URL": f"nats://127.0.0.1:{port}"}

    def bytes_carried(self) -> int:
        """Received and sent since it started, by its own count."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._monitor, timeout=10)) as connection:
            connection.request("GET", "/varz")
            counts = json.load(connection.getresponse())
        return counts["in_bytes"] + counts["out_bytes"]
