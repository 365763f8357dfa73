"""A running system, and what it spends on a stretch of load."""

import json
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from benchmarks.speed.driver import READY
from benchmarks.speed.figures import Row, spread
from benchmarks.speed.job import Failed
from benchmarks.speed.processes import Child, cpu_seconds, cpu_seconds_of_ended_children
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
    bytes_per_call: float

    @property
    def cpu_ms(self) -> float:
        """For each task."""
        return sum(self.cpu_seconds.values()) * 1000 / self.tasks

    @property
    def rate(self) -> float:
        return self.tasks / self.seconds


def samples(windows: dict[str, list[Window]], quantity: str) -> dict[str, list[float]]:
    return {name: [getattr(window, quantity) for window in rounds] for name, rounds in windows.items()}


def by_process(title: str, windows: list[Window]) -> list[Row]:
    return [
        Row(f"{title}: {label}", spread((w.cpu_seconds[label] * 1000 / w.tasks for w in windows), "ms"))
        for label in sorted(windows[0].cpu_seconds)
    ]


def _cpu_by_label(processes: dict[int, str]) -> Counter[str]:
    spent: Counter[str] = Counter()
    for pid, label in processes.items():
        spent[label] += cpu_seconds(pid) + cpu_seconds_of_ended_children(pid)
    return spent


class System:
    """`client` runs the driver's loop. It, the servers and all their descendants are counted."""

    def __init__(
        self, name: str, model: Model | None, client: Child, servers: list[Child], *, keeps_its_processes: bool = True
    ) -> None:
        self._keeps_its_processes = keeps_its_processes
        self.name, self._model, self._client, self._servers = name, model, client, servers
        while client.read_line() != READY:
            pass

    def processes(self) -> dict[int, str]:
        return {pid: self._label(child, pid) for child in (self._client, *self._servers) for pid in child.family()}

    def run(self, at_once: int, **order: float | str) -> Window:
        """`order` is a number of `tasks` or of `seconds`, and a `session` or the length of each `conversation`."""
        counts = self._model.counts()
        report, spent = self.order(at_once=at_once, **order)
        tasks, latency = len(report["latencies"]), statistics.median(report["latencies"]) * 1000
        asked = self._model.check_calls(self.name, counts, tasks)
        per_call = asked.messages / asked.calls, asked.request_bytes / asked.calls
        return Window(tasks, report["seconds"], latency, spent, asked.calls, *per_call)

    def order(self, **order: object) -> tuple[Any, dict[str, float]]:
        """The client's report on any order, and the seconds of CPU that it took, by process."""
        processes = self.processes()
        before = _cpu_by_label(processes)
        self._client.write_line(json.dumps(order))
        report = json.loads(self._client.read_line(_LONGEST_LOAD))
        time.sleep(_SETTLE_SECONDS)  # Acknowledgements and writes that trail the last answer belong to its cost.
        after = _cpu_by_label(processes if self._keeps_its_processes else self.processes())
        if self._keeps_its_processes and self.processes() != processes:
            raise Failed(f"The processes of {self.name} changed while they were being measured.")
        return report, {label: seconds - before[label] for label, seconds in after.items()}

    def _label(self, child: Child, pid: int) -> str:
        return child.name
