"""Many tasks at once, with a model that takes a second."""

from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import Deployment
from benchmarks.speed.figures import Findings, Row, number, spread
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage

DELAY = 1
ALLOWED = 1.5 * job.MODEL_CALLS * DELAY
"""Seconds, to which the CPU time is added as it is."""


def measure(stage: Stage, sizes: Sizes) -> Findings:
    team = Deployment(stage, Model(stage, "--delay", str(DELAY)))
    team.run(1, tasks=1)  # Only one, so that the first burst has to open its own connections.
    windows = [team.run(sizes.burst, tasks=sizes.burst) for _ in range(sizes.repeats)]
    seconds = [window.seconds for window in windows]
    cpu = median(sum(window.cpu_seconds.values()) for window in windows)
    row = Row(
        f"{sizes.burst:,} tasks at once with a {DELAY} s model, until all are done",
        spread(seconds, "s"),
        f"at most {number(ALLOWED + cpu)} s: {ALLOWED:g} s and their {number(cpu)} s of CPU",
        median(seconds) <= ALLOWED + cpu,
    )
    return Findings([row], windows)
