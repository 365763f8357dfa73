"""Runs the measures, and prints a table. A missed target is a result, and no failure."""

import argparse
import asyncio
import os

from benchmarks.resilience.attachment import attachment
from benchmarks.resilience.conversion import conversion
from benchmarks.resilience.developing import reload, replay
from benchmarks.resilience.growth import growth, refusals
from benchmarks.resilience.measures import killer, long_outage, outage, overload, priority, rate_limit, takeover
from benchmarks.resilience.triggers import backlog, scheduled
from benchmarks.resilience.users import fair_share, many_users, quota, slow_agent, usage
from benchmarks.resilience.waits import fan_out, long_workflow, waiting

_WORKFLOWS = waiting, long_workflow, fan_out, scheduled, backlog
_SIZES = attachment, conversion, growth, refusals
_USERS = fair_share, many_users, slow_agent, quota, usage
_ALL = overload, priority, *_USERS, outage, long_outage, rate_limit, killer, takeover, *_WORKFLOWS, *_SIZES
_ALL += replay, reload
MEASURES = {measure.__name__: measure for measure in _ALL}
LONGEST_MEASURE = 1200


async def main(names):
    print("| Measure | Figure | Target | Result |\n|---|---|---|---|")
    for name in names:
        async with asyncio.timeout(LONGEST_MEASURE):
            async for measure, figure, target, met in MEASURES[name]():
                print(f"| {measure} | {figure} | {target} | {'met' if met else '**missed**'} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make bench-resilience ARGS=...", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    os.environ["TEAMBUS_LOG"] = "error"
    asyncio.run(main(parser.parse_args().only))
