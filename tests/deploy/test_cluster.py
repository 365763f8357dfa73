import functools
import json
import signal
import subprocess

import anyio
import pytest
import trustme

from teambus import Client
from teambus_protocol.bus import streams
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable
from tests.deploy import roles, shop
from tests.support.cluster import see_all_join
from tests.support.commands import PATIENCE, Background, Commands, until, wait_until
from tests.support.nats_server import free_port
from tests.support.nats_versions import nats_2_10, nats_2_15


class Cluster:
    """The shipped configuration, for three nodes on loopback."""

    def __init__(self, binary, cli):
        self._binary, self._cli, self._authority = binary, cli, trustme.CA()
        self._authority.cert_pem.write_to_path(cli.folder / "ca.pem")
        self._peers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        self._starters, self.nodes = {}, {}

    def add_nodes(self, count):
        for number in range(len(self.nodes), len(self.nodes) + count):
            (folder := self._cli.folder / f"node{number}").mkdir()
            leaf, clients = self._authority.issue_cert("127.0.0.1"), f"127.0.0.1:{free_port()}"
            self._authority.cert_pem.write_to_path(folder / "ca.pem")
            leaf.cert_chain_pems[0].write_to_path(folder / "node.pem")
            leaf.private_key_pem.write_to_path(folder / "node.key")
            env = roles.PASSWORDS | {
                "NODE_NAME": f"nats-{number}",
                "NODE_CLIENTS": clients,
                "NODE_PEERS": self._peers[number],
                "NODE_ROUTES": json.dumps([f"nats://{address}" for address in self._peers]),
            }
            command = [self._binary, "-c", roles.DEPLOY / "nats/cluster.conf"]
            options = {"cwd": folder, "env": Commands.environment(env)}
            self._starters[f"tls://{clients}"] = functools.partial(Background, command, folder / "log", **options)
        self._start_nodes()
        stores = [self._cli.folder / f"node{number}/data" for number in range(len(self.nodes))]
        see_all_join(stores, self.stop, self._start_nodes)

    def _start_nodes(self):
        for url, start in self._starters.items():
            if url not in self.nodes:
                self.nodes[url] = start()
                self.nodes[url].wait_for("Server is ready")

    def restart_gently(self, url):
        """As an operator does: through lame-duck mode, and on to the next only when this one has caught up."""
        self.nodes[url].send_signal(signal.SIGUSR2)
        self.nodes[url].wait(PATIENCE)
        assert "lame duck mode" in self.nodes.pop(url).output
        self._start_nodes()

    def stop(self):
        while self.nodes:
            self.nodes.popitem()[1].kill()

    def environment(self, role, **settings):
        return roles.environment(role, ",".join(self.nodes)) | {"NATS_CA": str(self._cli.folder / "ca.pem"), **settings}

    def start(self, role, *arguments, **settings):
        return self._cli.start(*arguments, env=self.environment(role, **settings), ready=None)


@pytest.fixture
def cluster(cli, request):
    try:
        cluster = Cluster(getattr(request, "param", nats_2_10)(), cli)
    except (RuntimeError, OSError, subprocess.SubprocessError) as error:
        pytest.skip(f"sync_interval needs NATS 2.10, and there is none: {error}")
    yield cluster
    cluster.stop()


@pytest.mark.system
def test_a_task_outlasts_the_node_that_leads_the_session_logs(cluster, tmp_path):
    """Nobody asks for replicas: in a cluster, three are the default."""
    cluster.add_nodes(3)
    cluster.start("coordinator", "coordinator", shop.__name__).wait_for("ready")
    for name in ("triage", "clerk"):
        cluster.start("worker", "worker", shop.__name__, "--agent", name)
    client = cluster.start("client", "submit", "shop", "buy", "--id", "t")
    wait_until(lambda: shop.runs(tmp_path, "t"), "the tool")

    elected = "new stream leader for '$G > teambus_default_sessions'"
    next(node for node in cluster.nodes.values() if elected in node.output).kill()
    (tmp_path / "t").touch()

    assert client.wait(PATIENCE) == 0, client.output
    assert client.output.splitlines()[-1] == "charged, shipped"
    assert [tool for tool, _ in shop.runs(tmp_path, "t")] == ["charge", "ship"]


@pytest.mark.system
@pytest.mark.parametrize("cluster", [nats_2_15], indirect=True)
async def test_a_rolling_restart_through_lame_duck_mode_interrupts_no_task(cluster, tmp_path, monkeypatch):
    cluster.add_nodes(3)
    cluster.start("coordinator", "coordinator", shop.__name__, TEAMBUS_STREAM_REPLICAS="3").wait_for("ready")
    for name in ("triage", "clerk", "clerk"):
        cluster.start("worker", "worker", shop.__name__, "--agent", name).wait_for("ready")
    for name, value in cluster.environment("client").items():
        monkeypatch.setenv(name, value or "")

    async with Client() as client:
        store, tasks = await client._link.store(patient=True), [await client.submit("shop", "buy", task_id="long")]

        async def has_caught_up():
            groups = [(await store.info(name)).cluster for name in streams.stream_configs(store.names)]
            return all(group.get("leader") and all(peer["current"] for peer in group["replicas"]) for group in groups)

        async def keep_buying():
            for number in range(1000):
                (tmp_path / f"t{number}").touch()
                tasks.append(await client.submit("shop", "buy", task_id=f"t{number}"))
                await anyio.sleep(0.2)

        async with anyio.create_task_group() as load:
            load.start_soon(keep_buying)
            for url in list(cluster.nodes):
                await anyio.to_thread.run_sync(cluster.restart_gently, url)
                await until(has_caught_up)
            load.cancel()
        (tmp_path / "long").touch()
        assert {(await task.result()).content for task in tasks} == {"charged, shipped"} and len(tasks) > 10
    assert all([tool for tool, _ in shop.runs(tmp_path, task.task_id)] == ["charge", "ship"] for task in tasks)


@pytest.mark.parametrize("streams_exist", [False, True])
def test_a_coordinator_waits_for_a_node_that_is_late(cluster, streams_exist):
    cluster.add_nodes(2)
    if streams_exist:
        first = cluster.start("coordinator", "coordinator", shop.__name__).wait_for("ready")
        assert "the streams have one replica" in first.output
        first.kill()
    coordinator = cluster.start("coordinator", "coordinator", shop.__name__, TEAMBUS_STREAM_REPLICAS="3")
    coordinator.wait_for("waiting for the cluster's nodes")
    cluster.add_nodes(1)
    coordinator.wait_for("ready")


async def test_more_replicas_than_nodes_are_refused_with_the_remedy(cluster, monkeypatch):
    cluster.add_nodes(2)
    monkeypatch.setattr(streams, "NODES_PATIENCE", 0)
    for name, value in cluster.environment("coordinator", TEAMBUS_STREAM_REPLICAS="3").items():
        monkeypatch.setenv(name, value or "")
    bus = await Bus.open(Settings.from_environment(), "coordinator")
    try:
        with pytest.raises(BusUnavailable, match=r"no room for 3 replicas.*lower TEAMBUS_STREAM_REPLICAS"):
            await streams.ensure_streams(Store(bus))
    finally:
        await bus.close()
