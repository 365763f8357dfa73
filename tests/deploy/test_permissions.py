import contextlib
import dataclasses
import json
import shutil
import time

import anyio
import nats
import pytest

from teambus import (
    Agent,
    BusUnavailable,
    Client,
    FunctionAgent,
    Limits,
    NotFound,
    Quota,
    RemoteAgent,
    SwarmTeam,
    TaskFailed,
)
from teambus.client.teams import survey
from teambus.coordinator.define import define
from teambus.coordinator.erase import erase_team
from teambus.local import jobs
from teambus.serve.plan import Plan
from teambus.testing import ScriptedModel
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import Names
from teambus_protocol.storage.registry import Registry
from tests.deploy import roles
from tests.support.commands import ROOT, until
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_15

DESK = "tests.security.desk"
LARGE = "large " * 10_000
NAMES = Names("default")


def violations(server):
    return [line for line in (server.folder / "nats.log").read_text().splitlines() if "Violation" in line]


def client_of(server):
    return Client(f"nats://client:client-password@127.0.0.1:{server.port}")


@contextlib.asynccontextmanager
async def store_of(role, server):
    bus = await Bus.open(roles.settings(role, server.url), role)
    try:
        yield Store(bus, patience=30)
    finally:
        await bus.close()


@contextlib.asynccontextmanager
async def serving(team, server, *, workers=True, **changes):
    """The team in this process, each part under the user of its role."""
    plan, stop = Plan(team), anyio.Event()
    async with store_of("coordinator", server) as store:
        await define(store, plan.spec, reset=False)
    async with anyio.create_task_group() as group:
        for role, job in [("coordinator", plan.coordinator), *(("worker", job) for job in plan.workers if workers)]:
            settings, ready = dataclasses.replace(roles.settings(role, server.url), **changes), anyio.Event()
            group.start_soon(jobs.serve, job, settings, stop, lambda _, ready=ready: ready.set())
            await ready.wait()
        yield
        group.cancel_scope.cancel()


def echoing(**options):
    return SwarmTeam([FunctionAgent("echo", lambda message: message)], name="echo", **options)


async def test_every_feature_runs_under_the_three_users(server, cli, tmp_path):
    def start(role, *arguments):
        return cli.start(role, *arguments, env=roles.environment(role, server.url), ready=None)

    def command(*arguments):
        return cli(*arguments, env=roles.environment("client", server.url))

    workers = [start("worker", DESK, "--agent", name) for name in ("triage", "clerk")]
    for worker in [*workers, start("worker", f"{DESK}:shouter")]:
        worker.wait_for("ready")  # Before any coordinator, so it is they who make the streams.
    coordinator = start("coordinator", DESK).wait_for("ready")

    async with client_of(server) as client:
        events = [event async for event in client.stream("desk", "hello", session_id="s")]
        assert "text" in {event.type for event in events} and events[-1].result.content == "hello"
        coordinator.wait_for("now with clerk")
        assert (await client.run("desk", LARGE, session_id="large")).content == LARGE

        refund = await client.submit("desk", "refund", session_id="s")
        [approval] = await until(client.approvals)
        await client.approve(approval.id)
        assert (await refund.result()).content == "refunded"

        lingering = await client.submit("desk", "linger", session_id="s")
        await until((tmp_path / "lingering").exists)
        await lingering.cancel()
        await until(lambda: not (tmp_path / "lingering").exists())

        command("team", "add", "desk", "shouter")
        session = client.session("desk", "s")
        await session.set_agent_name("shouter")
        assert (await client.run("desk", "hello", session_id="s")).content == "HELLO"
        assert await session.navigation_pop() == "clerk"
        command("team", "remove", "desk", "shouter")
        await session.set_agent_ref("clerk", RemoteAgent("shouter"))
        await session.emit("news")
        await session.ban()
        await session.unban()
        fork = await session.fork()
        assert (await fork.history())[0].content == "hello"
        assert (await session.get_agent()).replicas == 1

        assert len([task async for task in client.tasks("desk")]) == 5
        assert len([event async for event in client.events("desk")]) > 20
        for id in ("s", "large"):
            await client.session("desk", id).delete()
        assert [found.session_id async for found in client.sessions()] == [fork.id]
    assert "desk agent clerk: 1 up" in command("doctor").stdout
    assert violations(server) == []


async def test_quotas_usage_and_held_tasks_work_under_the_three_users(server):
    clerk = Agent("clerk", model=ScriptedModel(["Hello."]))
    team = SwarmTeam([clerk], name="shop", limits=Limits(per_user=Quota(tokens=1000)))
    async with serving(team, server), client_of(server) as client:
        await anyio.gather(*(client.run("shop", "hi", user_id="ann", priority="low") for _ in range(12)))
        assert [(row.key, row.tasks) for row in await client.usage(by="user")] == [("ann", 12)]
    assert violations(server) == []


async def test_triggers_run_under_the_three_users(tmp_path, cli, monkeypatch):
    for name, value in roles.PASSWORDS.items():
        monkeypatch.setenv(name, value)
    users = (ROOT / "deploy/nats/users.conf").read_text()
    with NatsServer(tmp_path / "nats", users.replace("users = [", "users = [\n{user: shop, password: shop}")) as server:
        shop = await nats.connect(server.url, user="shop", password="shop")
        await shop.jetstream().add_stream(name="ORDERS", subjects=["orders.>"])
        heard = cli.folder / "heard"
        coordinator = cli.start(
            "coordinator", "tests.deploy.triggered", env=roles.environment("coordinator", server.url)
        )
        cli.start("worker", "tests.deploy.triggered:clerk", env=roles.environment("worker", server.url))
        for body in b"\xff", b"order":
            await shop.jetstream().publish("orders.delayed", body)
        async with client_of(server) as client:
            await client.submit("team", "later", start_at=time.time() + 0.5)
            wanted = {"tick", "order", "later", "follow-up", "elsewhere"}
            await until(lambda: heard.exists() and set(heard.read_text().split()) == wanted)
            await client.session("team", "elsewhere").delete()
        rows = cli.json("triggers", "team", env=roles.environment("client", server.url))
        assert [row["set_aside"] for row in rows] == [0, 1, 0]
        coordinator.kill()
        async with serving(SwarmTeam([FunctionAgent("clerk", str)], name="team"), server):
            assert await shop.jetstream().consumers_info("ORDERS") == []
        await shop.close()
        assert violations(server) == []


async def test_a_coordinator_cannot_take_turns(server):
    async with serving(echoing(), server), store_of("coordinator", server) as store:
        for operation in "DURABLE.CREATE", "MSG.NEXT":
            with pytest.raises(BusUnavailable, match="does not let this user"):
                await store.api(f"CONSUMER.{operation}.{NAMES.turns}.mine")


async def test_the_web_server_may_read_the_queues_as_a_client(server):
    async with serving(echoing(), server, workers=False), client_of(server) as client:
        await client.submit("echo", "hello")
        async with store_of("client", server) as store:

            async def a_turn_waits():
                [team] = await survey(store)
                return (queue := team.members[0].queue).waiting == 1 and queue.oldest_wait > 0

            await until(a_turn_waits)
    assert violations(server) == []


async def test_a_worker_restarts_with_a_description_larger_than_a_message(server):
    team = SwarmTeam([Agent("wordy", LARGE, model=ScriptedModel(["hello"]))], name="wordy")
    for _ in range(2):
        async with serving(team, server), client_of(server) as client:
            assert (await client.run("wordy", "hi")).content == "hello"
    assert violations(server) == []


async def test_a_coordinator_may_end_overdue_turns_and_expire_sessions(server):
    team = echoing(limits=Limits(deadline=0.2))
    async with serving(team, server, workers=False, retention=1), client_of(server) as client:
        with pytest.raises(TaskFailed, match="deadline"):
            await client.run("echo", "hello", task_id="late")

        async def forgotten():
            with contextlib.suppress(NotFound):
                return not await client.task("late")
            return True

        await until(forgotten)
    assert violations(server) == []


async def test_unreadable_messages_may_be_set_aside_and_a_team_forgotten(server):
    team = echoing()
    async with store_of("coordinator", server) as store:
        async with serving(team, server), client_of(server) as client:
            await client.run("echo", "hello")
            await store.append(NAMES.inbox("echo.s"), b"nonsense")
            await store.append(NAMES.turn(Plan(team).spec.default.queue, "echo.s", 1), b"nonsense")

            async def both_are_aside():
                return (await store.api(f"STREAM.INFO.{NAMES.set_aside}")).state.get("num_subjects") == 2

            await until(both_are_aside)
        assert await store.api(f"CONSUMER.INFO.{NAMES.inboxes}.{NAMES.consumer('echo')}")
        await erase_team(store, await Registry(store).roster("echo"))
        assert await Registry(store).rosters() == []
    assert violations(server) == []


@pytest.mark.parametrize("role", ["client", "worker"])
async def test_only_a_coordinator_can_write_purge_or_delete_a_session_log(server, role):
    async with serving(echoing(), server), client_of(server) as client:
        await client.run("echo", "hello", session_id="s")
    async with store_of(role, server) as store:

        async def stored():
            return [entry async for entry in store.scan(NAMES.sessions, NAMES.log("echo.s"))]

        before, api = await stored(), "$JS.API.STREAM"
        config = (await store.api(f"STREAM.INFO.{NAMES.sessions}")).config
        attempts = {
            NAMES.log("echo.s"): json.loads(before[-1].data),
            f"{api}.PURGE.{NAMES.sessions}": {"filter": NAMES.log("echo.s")},
            f"{api}.MSG.DELETE.{NAMES.sessions}": {"seq": before[-1].seq},
            f"{api}.UPDATE.{NAMES.sessions}": config | {"max_msgs": 1},
            f"{api}.DELETE.{NAMES.sessions}": {},
            f"{api}.CREATE.another": {"name": "another", "subjects": ["another"]},
            NAMES.turn("queue", "echo.s", 9): {},
        }
        for subject, body in attempts.items():
            await store.bus.publish(subject, json.dumps(body).encode())
        await until(lambda: len(violations(server)) == len(attempts))
        assert await stored() == before


async def test_a_reply_that_is_aimed_at_a_session_log_lands_there_and_is_skipped(server):
    """NATS checks no reply subject, so this is a limit of permissions, and the docs say so."""
    async with serving(echoing(), server), client_of(server) as client, store_of("client", server) as store:
        await client.run("echo", "before", session_id="s")
        await store.bus.publish("$JS.API.INFO", reply=NAMES.log("echo.s"))

        async def landed():
            return b"account_info_response" in (await store.last(NAMES.sessions, NAMES.log("echo.s"))).data

        await until(landed)
        assert (await client.run("echo", "after", session_id="s")).content == "after"
        history = await client.session("echo", "s").history()
        assert [message.content for message in history] == ["before", "before", "after", "after"]


@pytest.mark.parametrize(
    ("role", "command", "changes"),
    [
        ("worker", ("submit", "echo", "hello"), {}),
        ("client", ("submit", "echo", "hello"), {"TEAMBUS_NAMESPACE": "other"}),
        ("client", ("coordinator", DESK), {}),
        ("client", ("worker", f"{DESK}:shouter"), {}),
    ],
)
async def test_a_user_that_is_denied_something_is_told_what(server, cli, role, command, changes):
    async with store_of("coordinator", server) as store:
        await define(store, Plan(echoing()).spec, reset=False)
    said = cli(*command, env=roles.environment(role, server.url) | changes, status=3).stderr
    assert said.count("\n") == 1, said
    assert "does not let this user publish to" in said
    assert len(violations(server)) == 1


@pytest.mark.system
async def test_acknowledgements_are_allowed_in_their_longer_form(tmp_path, monkeypatch):
    for role in ("client", "coordinator", "worker"):
        monkeypatch.setenv(f"{role.upper()}_PASSWORD", f"{role}-password")
    shutil.copy(ROOT / "deploy/nats/users.conf", tmp_path)
    config = 'include "users.conf"\nfeature_flags { js_ack_fc_v2: true }'
    with NatsServer(tmp_path, config, binary=nats_2_15()) as server:
        async with serving(echoing(), server), client_of(server) as client, store_of("client", server) as store:
            assert (await client.run("echo", "hello")).content == "hello"

            async def queues_are_empty():
                return not any([(await store.info(name)).state["messages"] for name in (NAMES.inboxes, NAMES.turns)])

            await until(queues_are_empty)
        assert violations(server) == []
