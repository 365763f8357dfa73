"""The bytes that a task leaves in the streams."""

from collections import Counter

from benchmarks.speed.deployment import Deployment
from benchmarks.speed.figures import Findings, Row
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Model, Stage
from benchmarks.speed.system import AT_ONCE


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """By the server's own count, which includes subjects, headers and its framing of each message."""
    team = Deployment(stage, Model(stage))
    before = {stream.config.name: stream.state for stream in team.streams()}
    team.run(AT_ONCE, tasks=sizes.stored)
    raw, lasting, expiring = {}, Counter(), Counter()
    for stream in team.streams():
        name = stream.config.name
        raw[name] = {
            quantity: (getattr(stream.state, quantity) - getattr(before[name], quantity)) / sizes.stored
            for quantity in ("bytes", "messages")
        }
        (expiring if name.endswith("_journals") else lasting).update(raw[name])
    rows = [
        Row(f"Stored per task, {how_long}", f"{total['bytes']:,.0f} bytes in {total['messages']:.1f} messages")
        for how_long, total in (("lasting", lasting), ("until its journals are removed", lasting + expiring))
    ]
    return Findings(rows, raw)
