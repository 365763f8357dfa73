"""Real processes, killed and frozen at the moments that matter."""

import contextlib
import os
import signal
from urllib.parse import urlsplit

import anyio
import pytest

from teambus import TaskFailed, WaitTimeout
from tests.support.commands import until, wait_until
from tests.support.desk import APP
from tests.support.wire import Wire

pytestmark = pytest.mark.usefixtures("bus")


def start_by_hand(cli, *agents, **options):
    started = [cli.start("worker", APP, "--agent", agent, ready=None, **options) for agent in agents]
    return [process.wait_for("ready") for process in started]


def no_step_repeated(ledger):
    return len(ledger.model_calls()) == len(set(ledger.model_calls()))


async def test_a_killed_workers_model_call_is_made_again_and_its_finished_steps_are_not(cli, client, ledger):
    cli.start("up", APP, "--replicas", 2)
    task = await client.submit("desk", "orders lookup:a think:b")
    os.kill((await ledger.sees("think", "b"))["pid"], signal.SIGKILL)
    ledger.release("b")

    assert (await task.result()).content == "orders: found a"
    assert len(ledger.find("lookup")) == 1
    assert sorted(ledger.model_calls()) == [("orders", 2), ("orders", 4), ("orders", 4), ("triage", 0), ("triage", 7)]
    assert [event.count async for event in task.events() if event.type == "recovery"] == [1]


async def test_an_interrupted_tool_is_not_run_again_unless_idempotent(cli, client, ledger):
    cli.start("up", APP)
    plain, safe = await client.submit("desk", "orders hold:a"), await client.submit("desk", "orders redo:b")
    await ledger.sees("redo", "b")
    os.kill((await ledger.sees("hold", "a"))["pid"], signal.SIGKILL)
    ledger.release("a"), ledger.release("b")

    assert "its outcome is unknown" in (await plain.result()).content
    assert len(ledger.find("hold")) == 1
    assert (await safe.result()).content == "orders: redone b"
    first, second = ledger.find("redo")
    assert first["key"] == second["key"] and first["pid"] != second["pid"]


async def test_another_coordinator_goes_on_with_a_killed_ones_task(cli, client, ledger):
    first = cli.start("coordinator", APP)
    start_by_hand(cli, "triage", "orders")
    task = await client.submit("desk", "orders lookup:a hold:b")
    await ledger.sees("hold", "b")
    cli.start("coordinator", APP)
    first.kill()
    ledger.release("b")

    assert (await task.result()).content == "orders: found a | held b"
    assert no_step_repeated(ledger)


async def test_a_finished_turn_survives_its_worker_dying_while_no_coordinator_is_up(cli, client, ledger):
    coordinator = cli.start("coordinator", APP)
    _, orders = start_by_hand(cli, "triage", "orders")
    task = await client.submit("desk", "orders hold:a")
    await ledger.sees("hold", "a")
    coordinator.kill()
    ledger.release("a")
    orders.wait_for("waiting for a coordinator").kill()
    cli.start("up", APP)

    assert (await task.result()).content == "orders: held a"
    assert no_step_repeated(ledger)


async def test_a_frozen_worker_that_wakes_cannot_change_what_its_successor_stored(cli, client, ledger):
    cli.start("coordinator", APP)
    _, frozen = start_by_hand(cli, "triage", "orders")
    task = await client.submit("desk", "orders hold:a lookup:b", session_id="s")
    await ledger.sees("hold", "a")
    frozen.send_signal(signal.SIGSTOP)
    start_by_hand(cli, "orders")
    result = await task.result()
    history = await client.session("desk", "s").history()
    ledger.release("a")
    frozen.send_signal(signal.SIGCONT)
    frozen.wait_for("another worker has taken over")

    assert "outcome is unknown" in result.content and len(ledger.find("lookup")) == 1
    assert await client.session("desk", "s").history() == history
    assert no_step_repeated(ledger)


async def test_a_frozen_coordinator_that_wakes_does_not_disturb_the_session(cli, client, ledger):
    frozen = cli.start("coordinator", APP)
    start_by_hand(cli, "triage", "orders")
    first = await client.submit("desk", "orders hold:a", session_id="s")
    await ledger.sees("hold", "a")
    frozen.send_signal(signal.SIGSTOP)
    successor = cli.start("coordinator", APP)
    ledger.release("a")
    await first.result()
    successor.kill()
    frozen.send_signal(signal.SIGCONT)

    assert (await client.run("desk", "orders lookup:b", session_id="s")).content == "orders: found b"
    events = [event async for event in client.session("desk", "s").events(follow=False)]
    assert [event.result.content for event in events if event.result] == ["orders: held a", "orders: found b"]
    assert len(ledger.model_calls()) == 8


async def test_a_task_that_keeps_killing_its_worker_fails_and_its_neighbours_finish(cli, client, ledger):
    cli.start("up", APP)
    neighbours = [await client.submit("desk", f"orders redo:n{number}") for number in range(3)]
    await until(lambda: len(ledger.find("redo")) == 3)
    poison = await client.submit("desk", "orders die:x")
    await until(lambda: len(ledger.find("die")) >= 2)
    for number in range(3):
        ledger.release(f"n{number}")

    with pytest.raises(TaskFailed) as failure:
        await poison.result()
    assert failure.value.result.error.code == "crashed" and "orders" in failure.value.result.error.message
    assert len(ledger.find("die")) == 5
    assert [(await task.result()).content for task in neighbours] == [
        f"orders: redone n{number}" for number in range(3)
    ]


async def test_a_killers_neighbours_go_on_side_by_side(cli, client, ledger):
    cli.start("up", APP)
    neighbours = [await client.submit("desk", f"orders redo:n{number}") for number in range(15)]
    await until(lambda: len(ledger.find("redo")) == 15)
    poison = await client.submit("desk", "orders die:x")
    await until(lambda: len(ledger.find("die")) == 2)
    dead = {row["pid"] for row in ledger.find("die")}
    await until(lambda: sum(row["pid"] not in dead for row in ledger.find("redo")) >= 4)  # And none can have ended.
    for number in range(15):
        ledger.release(f"n{number}")

    assert [(await task.result()).content for task in neighbours] == [f"orders: redone n{n}" for n in range(15)]
    with pytest.raises(TaskFailed, match="crashed"):
        await poison.result()


@pytest.mark.parametrize("trouble", ["busy", "reconnecting"])
async def test_a_holder_that_is_only_busy_or_reconnecting_keeps_its_turn(
    cli, client, ledger, bus, monkeypatch, trouble
):
    monkeypatch.setenv("TEAMBUS_LEASE", "10")
    cli.start("coordinator", APP)
    start_by_hand(cli, "triage")
    with contextlib.closing(wire := Wire()):
        through_wire = {"NATS_URL": await wire.lay([urlsplit(bus)])}
        [holder] = await anyio.to_thread.run_sync(lambda: start_by_hand(cli, "orders", env=through_wire))
        task = await client.submit("desk", "orders hold:a")
        await ledger.sees("hold", "a")
        await anyio.to_thread.run_sync(start_by_hand, cli, "orders")
        if trouble == "busy":
            holder.send_signal(signal.SIGSTOP)
            await anyio.sleep(5)  # The turn is delivered again after 2 s.
            holder.send_signal(signal.SIGCONT)
        else:
            for _ in range(5):
                await wire.cut(0, silently=False)
                await anyio.sleep(1)
        ledger.release("a")
        assert (await task.result()).content == "orders: held a"
    assert "recovery" not in [event.type async for event in task.events()]


async def test_sigterm_lets_the_tool_finish_and_hands_the_turn_on(cli, client, ledger):
    cli.start("coordinator", APP)
    _, old = start_by_hand(cli, "triage", "orders")
    task = await client.submit("desk", "orders hold:a lookup:b")
    await ledger.sees("hold", "a")
    old.terminate()
    old.wait_for("stopping when")
    [new] = start_by_hand(cli, "orders")
    ledger.release("a")

    assert (await task.result()).content == "orders: held a | found b"
    assert old.wait() == 0
    assert ledger.find("lookup")[0]["pid"] == new.pid
    assert "recovery" not in [event.type async for event in task.events()]


def test_a_task_for_a_team_that_is_down_is_kept_and_the_client_says_who_it_waits_for(cli, ledger):
    cli.start("coordinator", APP).kill()
    waiter = cli.start("submit", "desk", "orders lookup:a", "--id", "t", ready="Waiting for a coordinator of desk")
    assert "queued" in cli("result", "t", status=4).stderr
    cli.start("coordinator", APP)
    start_by_hand(cli, "triage")
    waiter.wait_for("Waiting for orders").kill()
    start_by_hand(cli, "orders")

    assert cli("result", "t", "--wait").stdout == "orders: found a\n"


def test_work_that_is_cancelled_before_it_starts_never_starts(cli, ledger):
    coordinator = cli.start("coordinator", APP)
    cli("submit", "desk", "orders lookup:no-worker", "--id", "no-worker", "--detach")
    wait_until(lambda: cli.json("result", "no-worker", status=4)[0]["status"] == "running")
    cli("cancel", "no-worker")
    coordinator.kill()
    cli("submit", "desk", "orders lookup:no-team", "--id", "no-team", "--detach")
    assert "is stored" in cli("cancel", "no-team").stderr
    cli.start("up", APP)

    assert cli("submit", "desk", "orders lookup:later").stdout == "orders: found later\n"
    assert [cli.json("result", id, "--wait", status=1)[0]["status"] for id in ("no-worker", "no-team")] == [
        "cancelled"
    ] * 2
    assert {row["tag"] for row in ledger.find("model")} == {"orders lookup:later"}


async def test_a_task_fails_at_its_deadline_even_if_the_coordinator_that_began_it_is_gone(cli, client, ledger):
    short = {"DESK_DEADLINE": "4"}
    start_by_hand(cli, "triage")
    first = cli.start("coordinator", APP, env=short)
    task = await client.submit("desk", "orders lookup:a", session_id="s")
    await until(lambda: ledger.model_calls())
    first.kill()
    cli.start("coordinator", APP, env=short)

    with pytest.raises(TaskFailed, match=r"\(deadline\).*waiting for (orders|triage)"):
        await task.result()
    start_by_hand(cli, "orders")
    cli.start("coordinator", APP)
    assert (await client.run("desk", "orders lookup:b", session_id="s")).content == "orders: found b"
    assert [row["tag"] for row in ledger.find("lookup")] == ["b"]


async def test_a_script_that_joined_a_running_team_interrupts_no_tool_when_it_ends(cli, client, ledger):
    cli.start("coordinator", APP)
    script = """
        import asyncio
        from tests.support.desk import Ledger, team

        asyncio.run(team.async_setup())
        print("ready", flush=True)
        Ledger().wait_for("hold", "a")
    """
    replica = cli.start_python(cli.write("script.py", script), ready="ready", env={"TEAMBUS_LOG": "info"})
    task = await client.submit("desk", "orders hold:a")
    replica.wait_for("stopping when")
    with pytest.raises(WaitTimeout):
        await task.result(timeout=4)  # Longer than a team of its own would give the tool.
    ledger.release("a")
    assert replica.wait() == 0
    cli.start("up", APP)
    assert (await task.result()).content == "orders: held a"
