"""Measures teambus beside other frameworks and against its targets, and writes a table, a chart and raw JSON."""

import argparse
import os
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.speed import machine, report
from benchmarks.speed.job import Failed
from benchmarks.speed.measures import MEASURES
from benchmarks.speed.processes import CACHE
from benchmarks.speed.sizes import FULL, QUICK
from benchmarks.speed.stage import Stage


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {name:14}{module.__doc__}" for name, module in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--only", metavar="NAME[,NAME]", help="run these, and keep the folder's other results")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check the harness")
    parser.add_argument("--out", metavar="DIR", type=Path, default=CACHE, help="by default .cache/bench")
    arguments = parser.parse_args()
    arguments.names = arguments.only.split(",") if arguments.only else list(MEASURES)
    if unknown := [name for name in arguments.names if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}. Choose from {', '.join(MEASURES)}.")
    if sys.platform != "linux":
        parser.error("this reads other processes' CPU clocks and memory as Linux gives them. Run it on Linux.")
    return arguments


def run(name: str, quick: bool) -> report.Record:
    circumstances, load = machine.describe(), os.getloadavg()[0]
    date, started = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()
    with Stage() as stage:
        findings = MEASURES[name].measure(stage, QUICK if quick else FULL)
    return report.Record(quick, date, round(time.monotonic() - started, 1), load, circumstances, findings)


def main() -> int:
    """A missed target is a result. Only a measure that gives no figure is a failure."""
    arguments, failed = parse_arguments(), []
    records = report.load(arguments.out) if arguments.only else {}
    for name in arguments.names:
        print(f"Measuring {name}", file=sys.stderr)
        try:
            records[name] = run(name, arguments.quick)
            print(f"  took {records[name].seconds:.0f} s", file=sys.stderr)
        except Failed as failure:
            print(failure, file=sys.stderr)
            failed.append(name)
            records.pop(name, None)  # An earlier figure must not pass for this run's.
        report.save(arguments.out, records)
    print(report.markdown(records), end="")
    if failed:
        print(f"These measures failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
