"""`teambus run` and `teambus submit`, beside a script in the OpenAI Agents SDK."""

import itertools
import time
from statistics import median

from benchmarks.speed import job
from benchmarks.speed.deployment import APP, TEAMBUS, Deployment
from benchmarks.speed.figures import Findings, in_turn, ratio_row, spread
from benchmarks.speed.peers import NO_TELEMETRY, OPENAI_AGENTS
from benchmarks.speed.processes import Child
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage


def measure(stage: Stage, sizes: Sizes) -> Findings:
    model, order_ids = Model(stage), itertools.count(1)
    commands = {
        "run": ([TEAMBUS, "run", APP], stage.folder(), {}),  # No bus is up in that folder, so it starts its own.
        "submit": ([TEAMBUS, "submit", job.TEAM], Deployment(stage, model).folder, {}),
        "script": (
            [OPENAI_AGENTS.python(), "-m", "benchmarks.speed.systems.openai_agents_team"],
            stage.folder(),
            NO_TELEMETRY,
        ),
    }

    def timed(name: str) -> dict[str, float]:
        (command, folder, env), order_id, before = commands[name], next(order_ids), model.counts()
        started = time.perf_counter()
        with Child(name, [*command, job.question(order_id)], folder, model.env | env) as child:
            answer, answered = child.read_line(), time.perf_counter()
            child.wait_for_exit()
            ended = time.perf_counter()
        job.check(order_id, answer)
        model.check_calls(name, before, 1)
        return {"answer": answered - started, "exit": ended - started}

    for name in commands:  # The first run compiles bytecode and fills the page cache.
        timed(name)
    times: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for name in in_turn(list(commands), sizes.cold_starts):
        times[name].append(timed(name))

    script, rows = [run["answer"] for run in times["script"]], []
    for title, name, until, limit in (
        ("`teambus run`, cold start to answer", "run", "answer", 1),
        ("`teambus submit`, whole process", "submit", "exit", 0.3),
    ):
        ours = [run[until] for run in times[name]]
        detail = f"{spread(ours, 's')} against {spread(script, 's')}"
        title += f", against the {OPENAI_AGENTS.name}'s script to its answer"
        rows.append(ratio_row(title, median(ours), median(script), detail, "at most", limit))
    return Findings(rows, times)
