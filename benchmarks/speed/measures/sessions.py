"""A task's cost, and memory, with very many sessions stored."""

import sys
import time
from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import COORDINATOR, LAUNCHER, SERVER, VARIANTS, WORKER, Deployment
from benchmarks.speed.figures import Findings, Row, in_turn, number, ratio_row, spread
from benchmarks.speed.processes import resident_mb, wait_until
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, CLIENT, Window
from teambus_protocol.storage.journal import journal_lifetime

SERVER_MB = 300
FLAT = 1.1
"""Memory that has grown by no more than this counts as flat."""
BATCH = 5000


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """Two deployments take turns, since the machine's speed drifts over the minutes that it takes to fill one."""
    model, few, many = Model(stage), sizes.few_sessions, sizes.many_sessions
    small, large = (Deployment(stage, model, f"{VARIANTS}:short_deadline") for _ in range(2))
    growth = [_grow(large, 0, few)]
    while (stored := growth[-1]["sessions"]) < many:
        growth.append(_grow(large, stored, min(BATCH, many - stored)))
        print(f"  {growth[-1]['sessions']:,} sessions", file=sys.stderr)

    small.run(AT_ONCE, tasks=few)
    windows: dict[Deployment, list[Window]] = {small: [], large: []}
    for team in in_turn([small, large], sizes.rounds):
        # Short windows, because each task stores one more session.
        windows[team].append(team.run(AT_ONCE, tasks=max(few // 2, AT_ONCE)))
    before, after = ([window.cpu_ms for window in windows[team]] for team in (small, large))
    released = _server_mb_after_expiry(large, sizes.release_seconds)

    first, last, against = growth[0]["python_mb"], growth[-1]["python_mb"], f"{many:,} sessions, against {few:,}"
    costs = f"{spread(after, 'ms')} against {spread(before, 'ms')}"
    sizes_mb = f"{number(last)} MB against {number(first)} MB"
    rows = [
        ratio_row(f"CPU per task with {against}", median(after), median(before), costs, "at most", 1.3),
        ratio_row(f"Python processes' memory with {against}", last, first, sizes_mb, "at most", FLAT),
        Row(
            f"The server's memory with {many:,} sessions, {sizes.release_seconds:g} s after their journals expired "
            f"(deadline {job.SHORT_DEADLINE} s, not the default hour)",
            f"{number(released[-1])} MB, from {number(max(step['server_mb'] for step in growth))} MB under load",
            f"at most {SERVER_MB} MB",
            released[-1] <= SERVER_MB,
        ),
    ]
    raw = {"growth": growth, "few": windows[small], "many": windows[large], "server_mb_each_second": released}
    return Findings(rows, raw)


def _grow(team: Deployment, stored: int, more: int) -> dict[str, float]:
    window = team.run(AT_ONCE, tasks=more)
    return {
        "sessions": stored + more,
        "cpu_ms": window.cpu_ms,
        "rate": window.rate,
        "python_mb": resident_mb(team.pids(CLIENT, LAUNCHER, COORDINATOR, WORKER)),
        "server_mb": resident_mb(team.pids(SERVER)),
    }


def _server_mb_after_expiry(team: Deployment, seconds: float) -> list[float]:
    """The wait is fixed: ending it at the target would report the target."""

    def are_removed() -> bool:
        return not any(stream.state.messages for stream in team.streams() if stream.config.name.endswith("_journals"))

    patience = 2 * journal_lifetime(job.SHORT_DEADLINE) + 60
    wait_until(are_removed, "the journals to be removed", patience=patience, pause=1)
    server, readings = team.pids(SERVER), []
    while len(readings) < seconds:
        time.sleep(1)
        readings.append(resident_mb(server))
    return readings
