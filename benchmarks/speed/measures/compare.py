"""CPU, throughput and latency beside the four peers."""

from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import NAME, Deployment
from benchmarks.speed.figures import Findings, Row, Series, in_turn, number, ratio_row, spread
from benchmarks.speed.peers import PEERS
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, Window


def measure(stage: Stage, sizes: Sizes) -> Findings:
    model = Model(stage)
    systems = [Deployment(stage, model), *(peer.start(stage, model) for peer in PEERS)]
    for system in systems:
        system.run(AT_ONCE, seconds=sizes.busy_seconds)
    busy: dict[str, list[Window]] = {system.name: [] for system in systems}
    single: dict[str, list[Window]] = {system.name: [] for system in systems}
    for system in in_turn(systems, sizes.rounds):
        busy[system.name].append(system.run(AT_ONCE, seconds=sizes.busy_seconds))
        single[system.name].append(system.run(1, seconds=sizes.single_seconds))

    cpu = Series(f"CPU per task, {AT_ONCE} at once (ms)", "lower", _samples(busy, "cpu_ms"))
    rate = Series(f"Tasks per second, {AT_ONCE} at once", "higher", _samples(busy, "rate"))
    latency = Series("Median latency, one at a time (ms)", "lower", _samples(single, "latency_ms"))
    checked = sum(window.tasks for name in busy for window in (*busy[name], *single[name]))
    rows = [
        _against_best(cpu, 0.4),
        _against_best(rate, 3),
        _against_best(latency, 0.8),
        *_by_process(busy[NAME]),
        Row("Answers checked, all systems", f"{checked:,}, with exactly {job.MODEL_CALLS} model calls for each"),
    ]
    return Findings(rows, {"busy": busy, "single": single}, [cpu, rate, latency])


def _samples(windows: dict[str, list[Window]], quantity: str) -> dict[str, list[float]]:
    return {name: [getattr(window, quantity) for window in rounds] for name, rounds in windows.items()}


def _against_best(series: Series, limit: float) -> Row:
    medians = {name: median(samples) for name, samples in series.samples.items()}
    ours = medians.pop(NAME)
    choose, bound = (min, "at most") if series.better == "lower" else (max, "at least")
    best = choose(medians, key=medians.get)
    detail = f"{number(ours)} against {number(medians[best])} for {best}"
    return ratio_row(f"{series.title}, against the best peer", ours, medians[best], detail, bound, limit)


def _by_process(windows: list[Window]) -> list[Row]:
    return [
        Row(f"CPU per task: {label}", spread((w.cpu_seconds[label] * 1000 / w.tasks for w in windows), "ms"))
        for label in sorted(windows[0].cpu_seconds)
    ]
