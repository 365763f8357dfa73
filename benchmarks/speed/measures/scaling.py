"""The throughput of a tool that blocks, with one, two and four replicas of its worker."""

from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import VARIANTS, Deployment
from benchmarks.speed.figures import Findings, Row, spread
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, Window

REPLICAS = (1, 2, 4)
IDEAL = job.BLOCKING_CONCURRENCY / job.BLOCKING_SECONDS


def measure(stage: Stage, sizes: Sizes) -> Findings:
    team, running = Deployment(stage, Model(stage), f"{VARIANTS}:blocking"), 1
    windows: dict[int, list[Window]] = {}
    for replicas in REPLICAS:
        for _ in range(replicas - running):
            team.add_worker("orders")
        running = replicas
        team.run(AT_ONCE, tasks=job.BLOCKING_CONCURRENCY * replicas * 2)
        # Tasks in proportion, so that starting and finishing are the same share of every window.
        tasks = round(IDEAL * replicas * sizes.busy_seconds)
        windows[replicas] = [team.run(AT_ONCE, tasks=tasks) for _ in range(sizes.repeats)]
    rates = {replicas: [window.rate for window in windows[replicas]] for replicas in REPLICAS}
    rows = [
        Row(
            f"A tool that blocks for {job.BLOCKING_SECONDS} s, `concurrency={job.BLOCKING_CONCURRENCY}`, "
            f"worker replicas: {replicas}",
            f"{spread(rates[replicas], 'tasks per second')} of a possible {IDEAL * replicas:.0f}; "
            f"{median(rates[replicas]) / median(rates[1]):.2f} times one replica",
        )
        for replicas in REPLICAS
    ]
    return Findings(rows, windows)
