"""The memory and CPU of a team that has done work and now has none."""

import time
from statistics import median

from benchmarks.speed.deployment import WORKER, Deployment
from benchmarks.speed.figures import Findings, Row, number, spread
from benchmarks.speed.processes import cpu_seconds, resident_mb
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, CLIENT

WORKER_MB = 55
CORE_PERCENT = 1


def measure(stage: Stage, sizes: Sizes) -> Findings:
    team = Deployment(stage, Model(stage))
    done = team.run(AT_ONCE, seconds=sizes.busy_seconds).tasks
    time.sleep(1)
    processes = {pid: label for pid, label in team.processes().items() if label != CLIENT}
    percents = []
    for _ in range(sizes.repeats):
        before, started = sum(map(cpu_seconds, processes)), time.perf_counter()
        time.sleep(sizes.idle_seconds)
        percents.append(100 * (sum(map(cpu_seconds, processes)) - before) / (time.perf_counter() - started))
    memory = {
        label: resident_mb(pid for pid in processes if processes[pid] == label)
        for label in sorted(set(processes.values()))
    }
    worker = max(resident_mb([pid]) for pid in team.pids(WORKER))
    rows = [
        Row(
            f"Memory of the largest idle worker, after {done:,} tasks",
            f"{number(worker)} MB",
            f"at most {WORKER_MB} MB",
            worker <= WORKER_MB,
        ),
        Row(
            "CPU of an idle team, with its server",
            spread(percents, "percent of a core"),
            f"under {CORE_PERCENT} percent",
            median(percents) < CORE_PERCENT,
        ),
        Row("Idle memory by process", ", ".join(f"{label} {number(mb)} MB" for label, mb in memory.items())),
    ]
    return Findings(rows, {"resident_mb": memory, "core_percent": percents})
