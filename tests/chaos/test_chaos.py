"""The short runs for CI. They take minutes, so `make test` leaves them out."""

import pytest

from teambus.local.nats_binary import nats_server
from tests.chaos.run import Scenario, run

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(400)]


@pytest.mark.parametrize("coordinators", [1, 2])
async def test_nothing_is_lost_under_faults(tmp_path, coordinators):
    found = await run(Scenario(seed=1, tasks=200, faults=20, binary=nats_server(), coordinators=coordinators), tmp_path)
    assert found.violations() == []
    assert len(found.rows["fault"]) == 20 and any(event["type"] == "recovery" for event in found.events)
