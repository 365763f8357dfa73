import contextlib
import sys

import pytest

from teambus.local.nats_binary import nats_server
from tests.deploy import shop
from tests.deploy.network import Network, obstacle
from tests.support.commands import PATIENCE, Commands, wait_until


@pytest.fixture
def network(tmp_path):
    if reason := obstacle():
        pytest.skip(reason)
    with contextlib.closing(Network(tmp_path)) as network:
        yield network


@pytest.mark.system
def test_a_team_on_separate_hosts_survives_partitions_and_runs_no_tool_twice(network, tmp_path):
    address = network.add("bus")
    network.start("bus", nats_server(), "-js", "-sd", tmp_path, "-a", address).wait_for("Server is ready")
    env = Commands.environment({"NATS_URL": address, "TEAMBUS_LEASE": "2"})
    for host in ("coordinator", "triage", "clerk1", "clerk2", "client"):
        network.add(host)

    def teambus(host, *arguments):
        return network.start(host, sys.executable, "-m", "teambus", *arguments, env=env)

    coordinator = teambus("coordinator", "coordinator", shop.__name__)
    triage = teambus("triage", "worker", shop.__name__, "--agent", "triage")
    clerks = {host: teambus(host, "worker", shop.__name__, "--agent", "clerk") for host in ("clerk1", "clerk2")}
    for process in (coordinator, triage, *clerks.values()):
        process.wait_for("ready")

    # One worker is cut off in the middle of a tool, and its replica finishes the task.
    client = teambus("client", "submit", "shop", "buy", "--id", "first")
    [(_, pid)] = wait_until(lambda: shop.runs(tmp_path, "first"), "the tool")
    host = next(host for host, clerk in clerks.items() if clerk.pid == pid)
    stranded, [successor] = clerks.pop(host), clerks.values()
    network.cut(host)
    assert client.wait(PATIENCE) == 0, client.output
    assert "unknown" in client.output.splitlines()[-1]
    (tmp_path / "first").touch()
    network.heal(host)
    stranded.wait_for("another worker has taken over")
    assert shop.runs(tmp_path, "first") == [("charge", stranded.pid), ("ship", successor.pid)]

    # Everyone is cut off from the bus. The tool ends meanwhile, and its result is kept.
    successor.kill()
    client = teambus("client", "submit", "shop", "buy", "--id", "second")
    wait_until(lambda: shop.runs(tmp_path, "second"), "the tool")
    network.cut("bus")
    (tmp_path / "second").touch()
    for process in (coordinator, client):
        process.wait_for("lost the bus")
    network.heal("bus")
    assert client.wait(PATIENCE) == 0, client.output
    assert client.output.splitlines()[-1] == "charged, shipped"
    assert shop.runs(tmp_path, "second") == [("charge", stranded.pid), ("ship", stranded.pid)]
