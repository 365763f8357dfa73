"""The CPU of one long turn against a short one, with a model that costs nothing."""

from statistics import median

from benchmarks.speed.bus import Bus
from benchmarks.speed.deployment import SYSTEMS, Deployment
from benchmarks.speed.figures import Findings, Row, in_turn, number, ratio_row, spread
from benchmarks.speed.sizes import Sizes
from benchmarks.speed.stage import Stage


def measure(stage: Stage, sizes: Sizes) -> Findings:
    """A step is a model call and the tool call that it asks for."""
    bus, short, long = Bus(stage), sizes.short_turn, sizes.long_turn
    app, client = f"{SYSTEMS}.teambus_long_turn:team", "teambus_long_turn_client"
    team = Deployment(stage, None, app, (bus.server,), client=client, **bus.env)
    team.order(steps=short)
    turns: dict[int, list[dict[str, float]]] = {long: [], short: []}
    for steps in in_turn([short, long], sizes.turn_repeats):
        _, cpu_seconds = team.order(steps=steps)
        turns[steps].append(cpu_seconds)

    totals = {steps: [sum(turn.values()) * 1000 for turn in turns[steps]] for steps in turns}
    title = f"CPU of a turn of {long:,} steps, against one of {short:,}"
    detail = f"{spread(totals[long], 'ms')} against {spread(totals[short], 'ms')}"

    def both(label: str) -> str:
        return " against ".join(number(median(turn[label] for turn in turns[steps]) * 1000) for steps in (long, short))

    rows = [
        ratio_row(title, median(totals[long]), median(totals[short]), detail, "at most", 12),
        Row(f"{title}, by process", ", ".join(f"{label} {both(label)} ms" for label in sorted(turns[long][0]))),
    ]
    return Findings(rows, turns)
