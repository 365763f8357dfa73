"""CPU, throughput and latency of the toy job, beside the four peers."""

from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import NAME, Deployment
from benchmarks.speed.figures import Findings, Row, Series, in_turn, number, ratio_row
from benchmarks.speed.peers import PEERS
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE, Window, by_process, samples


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

    cpu = Series(f"CPU per task, {AT_ONCE} at once (ms)", "lower", samples(busy, "cpu_ms"))
    rate = Series(f"Tasks per second, {AT_ONCE} at once", "higher", samples(busy, "rate"))
    latency = Series("Median latency, one at a time (ms)", "lower", samples(single, "latency_ms"))
    checked = sum(window.tasks for name in busy for window in (*busy[name], *single[name]))
    rows = [
        _against_best(cpu),
        _against_best(rate),
        _against_best(latency),
        *by_process("Toy job: CPU per task", busy[NAME]),
        Row("Toy job: answers checked", f"{checked:,}, with exactly {job.MODEL_CALLS} model calls for each"),
    ]
    return Findings(rows, {"busy": busy, "single": single}, [cpu, rate, latency], "A toy job, beside other frameworks")


def _against_best(series: Series) -> Row:
    medians = {name: median(values) for name, values in series.samples.items()}
    ours = medians.pop(NAME)
    best = (min if series.better == "lower" else max)(medians, key=medians.get)
    detail = f"{number(ours)} against {number(medians[best])} for {best}"
    return ratio_row(f"Toy job: {series.title}, against the best peer", ours, medians[best], detail)
