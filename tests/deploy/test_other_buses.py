"""NATS as other people run it: over WebSockets, behind a leaf node, and in an account with limits."""

import pytest
import trustme

from teambus import Client, StoreFull
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.streams import ensure_streams
from tests.support.commands import until, wait_until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer, free_port
from tests.support.nats_versions import nats_2_15

MB = 2**20
pytestmark = pytest.mark.usefixtures("ledger")


@pytest.fixture(params=["installed", pytest.param("2.15", marks=pytest.mark.system)])
def binary(request):
    return nats_2_15() if request.param == "2.15" else None


def account(limits):
    users = "users: [{user: ada, password: pw}]"
    return f"accounts {{ HOSTED {{ jetstream {{ {limits} }}, {users} }} }}\nno_auth_user: ada"


def findings(cli, *arguments, **options):
    return {row["check"]: (row["status"], row["detail"]) for row in cli.json("doctor", *arguments, **options)}


async def sizes(client):
    store = await client._link.store()
    names = (await store.bus.request("$JS.API.STREAM.NAMES", b"", 30)).decode()
    return [(await store.info(name)).config["max_bytes"] for name in names.split('"') if name.startswith("teambus")]


@pytest.mark.parametrize("scheme", ["ws", "wss"])
def test_a_team_runs_over_websockets_and_outlasts_a_restart(cli, ledger, tmp_path, binary, scheme):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair := tmp_path / "pair.pem")
    tls = f'tls {{ cert_file: "{pair}", key_file: "{pair}" }}' if scheme == "wss" else "no_tls: true"
    config = f"websocket {{ listen: 127.0.0.1:{(port := free_port())}, {tls} }}\nauthorization {{ token: secret }}"
    plain = {"NATS_URL": f"{scheme}://secret@127.0.0.1:{port}"}
    env = plain | ({"NATS_CA": str(tmp_path / "ca.pem")} if scheme == "wss" else {})
    with NatsServer(tmp_path / "nats", config, binary=binary) as server:
        cli.start("up", APP, env=env)
        waiter = cli.start("submit", "desk", "orders hold:a", env=env, ready=None)
        ledger.wait_for("hold", "a")
        server.kill()
        server.start()
        ledger.release("a")
        waiter.wait_for("orders: held a")
        large = "x" * 3 * MB
        assert cli("submit", "desk", "-", input=large, env=env).stdout == f"triage heard {large}\n"
        wrong = env | {"NATS_URL": plain["NATS_URL"].replace("secret", "wrong")}
        assert "refused our credentials" in cli("agents", env=wrong, status=3).stderr
        if scheme == "wss":
            assert "certificate is not trusted" in cli("agents", env=plain, status=3).stderr


@pytest.mark.parametrize("leaf_jetstream", [None, "domain: edge"])
def test_a_team_runs_behind_a_leaf_node(cli, tmp_path, binary, leaf_jetstream):
    address = f"127.0.0.1:{free_port()}"
    to_hub = f'server_name: edge\nleafnodes {{ remotes: [{{url: "nats://{address}"}}] }}'
    with (
        NatsServer(
            tmp_path / "hub", f"leafnodes {{ listen: {address} }}", jetstream="domain: hub", binary=binary
        ) as hub,
        NatsServer(tmp_path / "leaf", to_hub, jetstream=leaf_jetstream, binary=binary) as leaf,
    ):
        wait_until(lambda: "Leafnode connection created" in (hub.folder / "nats.log").read_text())
        env = {"NATS_URL": leaf.url, "NATS_DOMAIN": "hub"}
        cli.start("up", APP, env=env)
        assert cli("submit", "desk", "orders lookup:a", "--id", "t", env=env).stdout == "orders: found a\n"
        assert cli("result", "t", env={"NATS_URL": hub.url}).stdout == "orders: found a\n"
        assert "Check NATS_DOMAIN" in cli("agents", env=env | {"NATS_DOMAIN": "hob"}, status=3).stderr
        if not leaf_jetstream:
            assert "set NATS_DOMAIN" in cli("agents", env={"NATS_URL": leaf.url}, status=3).stderr


async def test_streams_take_half_the_quota_of_an_account_that_requires_sizes(cli, tmp_path, binary):
    limits = account("max_file: 64MB, max_bytes_required: true, max_streams: 8, max_consumers: 4")
    with NatsServer(tmp_path / "nats", limits, binary=binary) as server:
        env = {"NATS_URL": server.url}
        cli.start("up", APP, env=env)
        async with Client(server.url) as client:
            assert (await client.run("desk", "orders lookup:a")).content == "orders: found a"
            assert sum(await sizes(client)) == pytest.approx(32 * MB, abs=8)
        found = findings(cli, APP, env=env)
        assert [found[check][0] for check in ("streams", "consumers", "store", "storage")] == ["ok"] * 4


def test_doctor_says_what_an_account_lacks(cli, tmp_path, binary):
    limits = account("max_file: 64MB, max_streams: 5, max_consumers: 2")
    with NatsServer(tmp_path / "nats", limits, binary=binary) as server:
        env = {"NATS_URL": server.url}
        assert "teambus doctor" in cli("coordinator", APP, env=env, status=3).stderr
        found = findings(cli, APP, env=env | {"TEAMBUS_STORAGE": str(100 * MB)}, status=3)
    assert [found[check][0] for check in ("streams", "consumers", "storage")] == ["failed"] * 3
    assert "needs 8" in found["streams"][1] and "allows 5" in found["streams"][1]
    assert "need 2 on one stream, and their agents 3 on another" in found["consumers"][1]


async def test_sized_streams_refuse_new_work_keep_the_old_and_can_be_emptied(cli, tmp_path, binary):
    with NatsServer(tmp_path / "nats", binary=binary) as server:
        env = {"NATS_URL": server.url, "TEAMBUS_STORAGE": str(4 * MB)}
        cli.start("up", APP, env=env)
        async with Client(server.url) as client:

            async def ask(number):
                message = f"orders lookup:{number} {'x' * 50_000}"
                return await client.run("desk", message, task_id=f"t{number}", session_id=f"s{number}")

            with pytest.raises(StoreFull, match=r"not accepted\. Delete sessions"):
                for count in range(1000):
                    await ask(count)
            assert count > 10 and findings(cli, APP, env=env)["store"][0] == "warning"
            assert [(await ask(n)).content for n in range(count)] == [f"orders: found {n}" for n in range(count)]

            smaller = cli("coordinator", APP, env=env | {"TEAMBUS_STORAGE": str(MB)}, status=2)
            assert "Nothing was dropped" in smaller.stderr
            assert (await client.task("t0").result()).content == "orders: found 0"

            for number in range(5):
                await client.session("desk", f"s{number}").delete()
            assert (await ask(count)).content == f"orders: found {count}"


async def test_accepted_tasks_wait_for_room_in_the_store_and_go_on_when_it_is_given(cli, tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        env = {"NATS_URL": server.url, "TEAMBUS_STORAGE": str(4 * MB)}
        cli.start("up", APP, env=env)
        async with Client(server.url) as client:
            store = await client._link.store()
            while (await store.info(store.names.journals)).state["bytes"] < 0.91 * 0.26 * 4 * MB:
                await store.append(f"{store.names.root}.journal.other.session.1", b"x" * 10_000)
            await until(lambda: "the store is nearly full" in (tmp_path / "process-0.log").read_text())
            waiter = cli.start("submit", "desk", "orders lookup:a", env=env, ready="room in the bus's store")
            cli.start("coordinator", APP, env=env | {"TEAMBUS_STORAGE": str(8 * MB)})
            waiter.wait_for("orders: found a")


async def test_a_stream_that_is_filled_to_the_brim_drops_nothing(tmp_path, binary):
    with NatsServer(tmp_path / "nats", binary=binary) as server:
        bus = await Bus.open(Settings(server.url, storage=MB), "coordinator")
        await ensure_streams(store := Store(bus, patience=30))
        stored = 0
        for size in 5000, 100, 1:
            with pytest.raises(StoreFull):
                while True:
                    stored = await store.append(store.names.turn("queue", "team.session", stored), b"x" * size)
                    assert (await store.info(store.names.turns)).state["messages"] == stored
        await bus.close()


@pytest.mark.parametrize("limit", [MB, 100_000])
def test_a_message_is_sent_in_chunks_that_its_account_allows(cli, tmp_path, binary, limit):
    users = "users: [{user: ada, password: pw}]"
    config = f"accounts {{ HOSTED {{ jetstream: enabled, limits {{ max_payload: {limit} }}, {users} }} }}"
    with NatsServer(tmp_path / "nats", f"max_payload: 8MB\n{config}\nno_auth_user: ada", binary=binary) as server:
        up, large = cli.start("up", APP, env=(env := {"NATS_URL": server.url})), "x" * (3 * MB // 2)
        assert cli("submit", "desk", "-", input=large, env=env).stdout == f"triage heard {large}\n"
        assert "died" not in up.output


def test_a_server_may_limit_the_size_of_a_pull(cli, tmp_path, binary):
    with NatsServer(tmp_path / "nats", jetstream="limits { max_request_batch: 5 }", binary=binary) as server:
        up = cli.start("up", APP, env=(env := {"NATS_URL": server.url}))
        assert cli("submit", "desk", "orders lookup:a", env=env).stdout == "orders: found a\n"
        assert "refuses" not in up.output


async def test_a_pull_that_is_refused_is_logged(cli, client):
    up, store = cli.start("up", APP), await client._link.store()
    consumer = f"{store.names.turns}.{store.names.consumer('desk=orders')}"
    config = (await store.api(f"CONSUMER.INFO.{consumer}")).config | {"max_expires": 10**6}

    async def is_logged():
        await store.api(f"CONSUMER.DURABLE.CREATE.{consumer}", {"stream_name": store.names.turns, "config": config})
        return "409 Exceeded MaxRequestExpires" in up.output

    await until(is_logged)
