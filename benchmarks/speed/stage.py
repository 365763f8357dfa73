"""What one measure runs in: scratch folders, a model server, and processes that all end when the measure does."""

import contextlib
import http.client
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks.speed import job
from benchmarks.speed.job import Failed
from benchmarks.speed.model_server import Counts
from benchmarks.speed.processes import CACHE, Child


class Stage(contextlib.ExitStack):
    def folder(self) -> Path:
        """Not in the system's temporary folder, which may be in memory and make storage look free."""
        CACHE.mkdir(parents=True, exist_ok=True)
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="scratch-", dir=CACHE)))

    def start(self, name: str, command: Sequence[object], folder: Path, **env: str) -> Child:
        return self.enter_context(Child(name, command, folder, env))


class Model:
    """A running model server. It is no child of any system, so its CPU is never counted."""

    def __init__(self, stage: Stage, *options: str) -> None:
        command = [sys.executable, "-m", "benchmarks.speed.model_server", *options]
        self._port = int(stage.start("model server", command, stage.folder()).read_line())
        self.env = {job.URL_VARIABLE: f"http://127.0.0.1:{self._port}/v1"}

    def counts(self) -> Counts:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=10)) as connection:
            connection.request("GET", "/counts")
            return msgspec.json.decode(connection.getresponse().read(), type=Counts)

    def check_calls(self, who: str, before: Counts, tasks: int) -> Counts:
        """What was asked since `before`, which must be the job's four calls for each task."""
        now = self.counts()
        if (calls := now.calls - before.calls) != tasks * job.MODEL_CALLS:
            raise Failed(f"{who} made {calls:,} model calls for {tasks:,} tasks, not {job.MODEL_CALLS} for each.")
        return Counts(calls, now.messages - before.messages, now.request_bytes - before.request_bytes)
