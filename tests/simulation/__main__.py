"""Runs many seeds, and counts the violations of each kind."""

import argparse
import contextlib
import gc
import sys
from collections import Counter

from tests.simulation.breaks import BREAKS, WORKFLOW_BREAKS
from tests.simulation.run import WORLDS, simulate


def main():
    breaks = BREAKS | WORKFLOW_BREAKS
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kind", choices=WORLDS, default="teams", help="or random workflows, or lost writes")
    parser.add_argument("--show", action="store_true", help="print each run's log and payments")
    parser.add_argument("--break", dest="broken", choices=breaks, help="put in a fault, which the checks must find")
    options = parser.parse_args()
    gc.freeze()  # Or each collection walks all that was imported.
    gc.set_threshold(50_000, 20, 20)
    with breaks[options.broken]() if options.broken else contextlib.nullcontext():
        sys.exit(bool(run_seeds(options)))


def run_seeds(options):
    """Returns how many seeds had each kind of violation."""
    kinds, totals = Counter(), Counter()
    for seed in range(options.first, options.first + options.seeds):
        world, found = simulate(seed, options.kind)
        totals.update(result.status for result in world.results.values())
        totals.update(retries=len(world.retried), payments=len(world.bank.payments))
        totals.update(code for result in world.results.values() for code in {each.code for each in result.warnings})
        if options.show:
            show(world)
        for kind, text in dict(found).items():
            kinds[kind] += 1
            if kinds[kind] <= 3:
                print(f"seed {seed}: {kind}: {text}", flush=True)
    print(f"{options.seeds} seeds: {dict(totals)}")
    print(f"Seeds with violations: {dict(kinds) or 'none'}")
    return kinds


def show(world):
    began = world.entries[0][1].at
    for seq, entry in world.entries:
        for change in entry.changes:
            print(f"{seq:4} {entry.at - began:9.2f} {change!r}")
    for payment in world.bank.payments:
        print(payment)


if __name__ == "__main__":
    main()
