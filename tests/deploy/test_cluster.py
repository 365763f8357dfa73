import contextlib
import json
import subprocess

import pytest
import trustme

from tests.deploy import roles, shop
from tests.support.commands import PATIENCE, Background, Commands, wait_until
from tests.support.nats_server import free_port
from tests.support.nats_versions import nats_2_10


@pytest.fixture
def nodes(tmp_path):
    """The shipped configuration, three times on loopback, by each node's URL."""
    try:
        binary = nats_2_10()
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        pytest.skip(f"sync_interval needs NATS 2.10, and there is none: {error}")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    peers, started = [f"127.0.0.1:{free_port()}" for _ in range(3)], {}
    with contextlib.ExitStack() as stack:
        for number, peer in enumerate(peers):
            (folder := tmp_path / f"node{number}").mkdir()
            leaf, clients = authority.issue_cert("127.0.0.1"), f"127.0.0.1:{free_port()}"
            pems = {"ca.pem": authority.cert_pem, "node.pem": leaf.cert_chain_pems[0], "node.key": leaf.private_key_pem}
            for name, pem in pems.items():
                pem.write_to_path(folder / name)
            routes = json.dumps([f"nats://{address}" for address in peers])
            env = {"NODE_NAME": f"nats-{number}", "NODE_CLIENTS": clients, "NODE_PEERS": peer, "NODE_ROUTES": routes}
            command = [binary, "-c", roles.DEPLOY / "nats/cluster.conf"]
            node = Background(command, folder / "log", cwd=folder, env=Commands.environment(env | roles.PASSWORDS))
            stack.callback(node.kill)
            started[f"tls://{clients}"] = node.wait_for("Server is ready")
        wait_until(lambda: any("new metadata leader" in node.output for node in started.values()), "a leader")
        yield started


def test_a_task_outlasts_the_node_that_leads_the_session_logs(nodes, cli, tmp_path):
    def start(role, *arguments, **settings):
        env = roles.environment(role, ",".join(nodes)) | {"NATS_CA": "ca.pem", **settings}
        return cli.start(*arguments, env=env, ready=None)

    start("coordinator", "coordinator", shop.__name__, TEAMBUS_STREAM_REPLICAS="3").wait_for("ready")
    for name in ("triage", "clerk"):
        start("worker", "worker", shop.__name__, "--agent", name)
    client = start("client", "submit", "shop", "buy", "--id", "t")
    wait_until(lambda: shop.runs(tmp_path, "t"), "the tool")

    elected = "new stream leader for '$G > teambus_default_sessions'"
    next(node for node in nodes.values() if elected in node.output).kill()
    (tmp_path / "t").touch()

    assert client.wait(PATIENCE) == 0, client.output
    assert client.output.splitlines()[-1] == "charged, shipped"
    assert [tool for tool, _ in shop.runs(tmp_path, "t")] == ["charge", "ship"]
