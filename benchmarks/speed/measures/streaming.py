"""How long the first streamed text takes from the model server's socket to the client's code."""

import json
import sys
from statistics import median

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.figures import Findings, Row, spread
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage

ADDED_MS = 5
WARM_UP = 10


def measure(stage: Stage, sizes: Sizes) -> Findings:
    model, tasks = Model(stage, "--stamp"), WARM_UP + sizes.streamed
    folder, before = Deployment(stage, model).folder, model.counts()
    watcher = stage.start("watcher", [sys.executable, "-m", "benchmarks.speed.systems.teambus_watcher", tasks], folder)
    added = [seconds * 1000 for seconds in json.loads(watcher.read_line())[WARM_UP:]]
    model.check_calls("teambus", before, tasks)
    title = "First streamed text, from the model server to the client"
    return Findings([Row(title, spread(added, "ms"), f"at most {ADDED_MS} ms", median(added) <= ADDED_MS)], added)
