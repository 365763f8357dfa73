"""A running system, and what it spends on a stretch of load."""

import json
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks.speed.job import Failed
from benchmarks.speed.processes import Child, cpu_seconds
from benchmarks.speed.stage import Model

AT_ONCE = 64
CLIENT = "client"
_SETTLE_SECONDS = 0.03
_LONGEST_LOAD = 600


@dataclass(frozen=True)
class Window:
    tasks: int
    seconds: float
    latency_ms: float
    """The median."""
    cpu_seconds: dict[str, float]
    """By process."""
    model_calls: int
    messages_per_call: float

    @property
    def cpu_ms(self) -> float:
        """For each task."""
        return sum(self.cpu_seconds.values()) * 1000 / self.tasks

    @property
    def rate(self) -> float:
        return self.tasks / self.seconds


class System:
    """`client` runs the driver's loop. It, the servers and all their descendants are counted."""

    def __init__(self, name: str, model: Model, client: Child, servers: list[Child]) -> None:
        self.name, self._model, self._client, self._servers = name, model, client, servers
        client.read_line()

    def processes(self) -> dict[int, str]:
        return {pid: self._label(child, pid) for child in (self._client, *self._servers) for pid in child.family()}

    def run(self, at_once: int, **order: float | str) -> Window:
        """`order` is a number of `tasks` or of `seconds`, and a `session` if they are to share one."""
        processes, counts = self.processes(), self._model.counts()
        before = {pid: cpu_seconds(pid) for pid in processes}
        self._client.write_line(json.dumps({"at_once": at_once, **order}))
        report = json.loads(self._client.read_line(_LONGEST_LOAD))
        time.sleep(_SETTLE_SECONDS)  # Acknowledgements and writes that trail the last answer belong to its cost.
        spent: Counter[str] = Counter()
        for pid, label in processes.items():
            spent[label] += cpu_seconds(pid) - before[pid]
        if self.processes() != processes:
            raise Failed(f"The processes of {self.name} changed while they were being measured.")
        tasks, latency = len(report["latencies"]), statistics.median(report["latencies"]) * 1000
        asked = self._model.check_calls(self.name, counts, tasks)
        return Window(tasks, report["seconds"], latency, dict(spent), asked.calls, asked.messages / asked.calls)

    def _label(self, child: Child, pid: int) -> str:
        return child.name
