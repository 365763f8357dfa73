"""Running one seed."""

import itertools
from unittest import mock

from teambus_protocol.telemetry import logs
from tests.simulation import clock
from tests.simulation.checks import violations
from tests.simulation.world import World


def simulate(seed):
    """The world as it ended, and the violations in it."""

    async def main():
        world = World(seed)

        def keep_exceptions(_logger, line):
            """Warnings are expected, and so are the exceptions of the simulation's own tools."""
            if '"level":"error"' in line:
                world.server.errors.append(line)

        with mock.patch.multiple(logs._Stderr, warning=lambda *_: None, error=keep_exceptions):
            try:
                await world.run()
            except AssertionError as error:
                return world, [("run_failed", str(error))]
        return world, await violations(world)

    ids = (f"{number:09d}" for number in itertools.count())
    with mock.patch("teambus_worker.models.base.new_call_id", ids.__next__):
        return clock.run(main())
