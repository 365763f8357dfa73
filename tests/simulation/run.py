"""Running one seed."""

import itertools
from unittest import mock

from teambus_protocol.telemetry import logs
from tests.simulation import clock
from tests.simulation.checks import violations
from tests.simulation.losses import LossWorld
from tests.simulation.workflows import WorkflowWorld
from tests.simulation.world import World

WORLDS = {"teams": World, "workflows": WorkflowWorld, "losses": LossWorld}


def simulate(seed, kind="teams"):
    """The world as it ended, and the violations in it."""

    async def main():
        world = WORLDS[kind](seed)

        def keep_exceptions(_logger, line):
            """Warnings are expected, and so are the exceptions of the simulation's own tools."""
            if '"level":"error"' in line:
                world.server.errors.append(line)

        with mock.patch.multiple(logs._Stderr, warning=lambda *_: None, error=keep_exceptions):
            try:
                await world.run()
            except AssertionError as error:
                return world, [("run_failed", str(error))]
        return world, await (violations(world) if kind == "teams" else world.violations())

    ids = (f"{number:09d}" for number in itertools.count())
    with mock.patch("teambus_worker.models.base.new_call_id", ids.__next__):
        return clock.run(main())
