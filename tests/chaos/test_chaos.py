"""The short runs for CI. They take minutes, so `make test` leaves them out."""

import pytest

from teambus.local.nats_binary import nats_server
from tests.chaos.run import Scenario, run
from tests.support.disks import can_make_disks

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(400)]


@pytest.mark.parametrize("coordinators", [1, 2])
async def test_nothing_is_lost_under_faults(tmp_path, coordinators):
    kills = ("kill busy worker",)  # The twenty that are drawn may all hit workers that hold no turn.
    scenario = Scenario(seed=1, tasks=200, faults=20, binary=nats_server(), lone_kills=kills, coordinators=coordinators)
    found = await run(scenario, tmp_path)
    assert found.violations() == []
    assert len(found.rows["fault"]) == 21 and any(event["type"] == "recovery" for event in found.events)
    assert len(found.replayed.rows) > 200
    assert any(event["type"] == "task_joined" for event in found.events)
    assert any(event.get("reason") == "summary" for event in found.events)
    assert {row["message"].split()[0] for row in found.rows["taken"]} == {"tick", "order", "follow", "aside", "later"}


@pytest.mark.skipif(not can_make_disks(), reason="needs root, to mount a disk of its own")
async def test_nothing_hangs_or_runs_twice_when_the_store_is_harmed(tmp_path):
    faults = ("block loop", "lose writes", "full disk", "restore", "lose writes")
    found = await run(Scenario(seed=2, tasks=200, faults=5, binary=nats_server(), first_faults=faults), tmp_path)
    assert found.violations() == []
    assert len(found.rows["fault"]) == 10 and found.harmed
