"""The bytes that a late task of one session puts on the bus, against an early one, in the job of real size."""

from statistics import mean

from benchmarks.speed.bus import Bus
from benchmarks.speed.figures import Findings, number, ratio_row
from benchmarks.speed.measures.real_size import deploy
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage

EARLY = 10
EITHER_SIDE = 4
SESSION = "long"


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """Means, because a median would leave out the tasks that write a snapshot."""
    bus = Bus(stage)
    team, done = deploy(stage, Model(stage, "--real-size"), bus), 0

    def one_task() -> dict[str, float]:
        before = bus.bytes_carried()
        window = team.run(1, tasks=1, session=SESSION)
        return {"bus": bus.bytes_carried() - before, "model_request": window.bytes_per_call}

    around: dict[int, list[dict[str, float]]] = {}
    for middle in (EARLY, sizes.late_task):
        team.run(1, tasks=middle - EITHER_SIDE - 1 - done, session=SESSION)
        around[middle], done = [one_task() for _ in range(2 * EITHER_SIDE + 1)], middle + EITHER_SIDE

    def kilobytes(quantity: str) -> list[float]:
        return [mean(task[quantity] for task in around[middle]) / 1000 for middle in (sizes.late_task, EARLY)]

    def both(quantity: str) -> str:
        return " against ".join(map(number, kilobytes(quantity)))

    title = f"Bytes on the bus for task {sizes.late_task:,} of a session of real size, against task {EARLY}"
    detail = f"{both('bus')} kB, as means of {len(around[EARLY])} tasks; {both('model_request')} kB in a model request"
    return Findings([ratio_row(title, *kilobytes("bus"), detail, "at most", 2)], around)
