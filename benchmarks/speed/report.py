"""The results in the output folder: raw JSON, and the Markdown and the chart that are made from it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from benchmarks.speed.chart import chart
from benchmarks.speed.figures import Findings, spread
from benchmarks.speed.measures import MEASURES

RAW, TABLE, CHART = "speed.json", "speed.md", "speed.svg"


class Record(msgspec.Struct, frozen=True):
    """Each has its own circumstances, since measures can be run again one at a time."""

    quick: bool
    started: str
    seconds: float
    load_before: float
    machine: dict[str, str]
    findings: Findings


def load(folder: Path) -> dict[str, Record]:
    file = folder / RAW
    return msgspec.json.decode(file.read_bytes(), type=dict[str, Record]) if file.exists() else {}


def save(folder: Path, records: dict[str, Record]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RAW).write_bytes(msgspec.json.format(msgspec.json.encode(records), indent=1) + b"\n")
    (folder / TABLE).write_text(markdown(records))
    if comparisons := _comparisons(records):
        (folder / CHART).write_text(chart(comparisons[0].series))
    else:
        (folder / CHART).unlink(missing_ok=True)


def markdown(records: dict[str, Record]) -> str:
    records = {name: records[name] for name in MEASURES if name in records}
    rows = [row for record in records.values() for row in record.findings.rows]
    parts = ["# Speed", "Figures are medians, with the least and the greatest in brackets. Memory is resident memory."]
    if quick := [name for name, record in records.items() if record.quick]:
        parts.append(f"Run with `--quick`, which checks the harness and is too small to quote: {', '.join(quick)}.")
    for place, findings in enumerate(_comparisons(records)):
        series = findings.series
        systems = ([name, *(spread(one.samples[name]) for one in series)] for name in series[0].samples)
        parts += [f"## {findings.heading}", _table(["System", *(one.title for one in series)], systems)]
        if place == 0:
            parts.append(f"![The table above as a chart]({CHART})")
    if judged := [[r.measure, r.figure, r.target, "met" if r.met else "**missed**"] for r in rows if r.target]:
        parts += ["## Targets", _table(["Measure", "Figure", "Target", "Result"], judged)]
    if others := [[row.measure, row.figure] for row in rows if not row.target]:
        parts += ["## Other figures", _table(["Measure", "Figure"], others)]
    return "\n\n".join([*parts, "## Measured with", _circumstances(records)]) + "\n"


def _comparisons(records: dict[str, Record]) -> list[Findings]:
    """Each gets a table, and the first gets the chart."""
    return [records[name].findings for name in MEASURES if name in records and records[name].findings.series]


def _circumstances(records: dict[str, Record]) -> str:
    """What differs between measures says which of them it holds for."""
    holders: dict[tuple[str, str], list[str]] = {}
    for name, record in records.items():
        for fact in record.machine.items():
            holders.setdefault(fact, []).append(name)
    return "\n".join(
        f"- {what}: {value}" + ("" if len(names) == len(records) else f" (for {', '.join(names)})")
        for (what, value), names in holders.items()
    )


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))
