"""Tasks run on a real bus, and are then replayed against the same code, or against changed code."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Policy,
    SwarmCenterTeam,
    SwarmTeam,
    TaskFailed,
    Team,
    Workflow,
    tool,
)
from teambus.replay.run import Selection, export_session, replay_stored
from teambus.serve.plan import Plan
from teambus.testing import ScriptedModel, call, replay
from tests.stored import shop
from tests.stored.test_stores import unpacked
from tests.support import desk
from tests.support.commands import until
from tests.support.nats_server import NatsServer


async def replayed(team, *, recorded=True, **selection):
    rows = []
    await replay_stored(Plan(team), None, Selection(**selection), recorded=recorded, on_total=int, on_row=rows.append)
    return rows


async def differences(team, **options):
    return [each for row in await replayed(team, **options) for each in row.differences]


async def stored_messages(client):
    store = await client._link.store()
    return [(await store.info(name)).state["last_seq"] for name in (store.names.sessions, store.names.journals)]


def till(replies, effects, **options):
    def pay(amount: int):
        effects.append(amount)
        return f"receipt {len(effects)}"

    async def audit(call, ctx, run):
        effects.append("hook")
        return await run()

    clerk = Agent("clerk", model=ScriptedModel(replies), tools=[tool(approval=lambda amount: amount > 100)(pay)])
    return SwarmTeam([clerk], name="till", hooks=[audit], processes=False, **options)


def pays(*amounts):
    def reply(request):
        results = [message.content for message in request.messages if message.role == "tool"]
        return call("pay", amount=amounts[len(results)]) if len(results) < len(amounts) else ", ".join(results)

    return reply


@pytest.mark.parametrize("recorded", [True, False])
async def test_identical_calls_get_their_results_in_order_and_nothing_runs_or_is_stored(client, recorded):
    async with till(pays(5, 5), effects := []) as team:
        await team.run("Pay twice")
    ran, stored = list(effects), await stored_messages(client)
    [row] = await replayed(till(pays(5, 5), effects), recorded=recorded)
    assert (row.verdict, row.after.content) == ("same", "receipt 2, receipt 4")
    assert (effects, await stored_messages(client)) == (ran, stored)


async def test_a_call_with_no_recording_is_a_difference_and_ends_the_replay(bus):
    async with till(pays(5, 6), []) as team:
        await team.run("Pay")
    [row] = await replayed(till(pays(7, 6), effects := []), recorded=False)
    assert (row.differences, row.after.status, effects) == (
        ["A call has no recording: clerk: pay(amount=7)"],
        "unfinished",
        [],
    )
    assert await differences(till(pays(5), []), recorded=False) == ["A call is no longer made: clerk: pay(amount=6)"]


@pytest.mark.parametrize("recorded", [True, False])
async def test_a_denial_and_an_approval_come_by_themselves(client, recorded):
    async with till(pays(500, 500), []):
        task = await client.submit("till", "Pay")
        await client.deny((await until(client.approvals))[0].id, "Too much")
        [waiting] = await until(client.approvals)
        assert [(row.verdict, row.after.status) for row in await replayed(till(pays(500, 500), []))] == [
            ("same", "unfinished")
        ]
        await client.approve(waiting.id, arguments={"amount": 50})
        answer = (await task.result()).content
    [row] = await replayed(till(pays(500, 500), []), recorded=recorded)
    assert (row.verdict, row.after.content) == ("same", answer) and "Too much" in answer


async def test_another_route_is_a_difference_and_other_words_are_not(bus):
    def hub(to, answer):
        desks = [Agent(name, model=ScriptedModel([answer])) for name in ("orders", "billing")]
        triage = Agent("triage", model=ScriptedModel([call(f"transfer_to_{to}")]))
        return SwarmCenterTeam(triage, desks, name="hub", after_worker="relay", processes=False)

    async with hub("orders", "Soon.") as team:
        await team.run("When?")
    [row] = await replayed(hub("orders", "Tomorrow."), recorded=False)
    assert (row.verdict, row.before.content, row.after.content) == ("same", "Soon.", "Tomorrow.")
    assert await differences(hub("billing", "Soon."), recorded=False) == [
        "The route was triage -> orders; it is now triage -> billing"
    ]


async def test_a_new_policy_and_a_new_type_are_differences(bus):
    @dataclass
    class Sum:
        total: int

    async with till(['{"total": 3}'], []) as team:
        await team.run("Add")
    [refused] = await differences(till([], [], policy=Policy(validate_input=lambda text: text != "Add")))
    assert refused.startswith("The status was done; it is now failed (policy)")
    assert await differences(till([], [], output_type=Sum)) == ['The output was null; it is now {"total":3}']


async def test_a_function_agent_in_a_nested_team_is_not_run(bus):
    def company(request):
        inner = SwarmTeam([FunctionAgent("clerk", lambda message: ran.append(message) or "Filed.")], name="office")
        asking = call("transfer_task_to_member", member_id="office", task_description=request)
        return Team([inner], model=ScriptedModel([asking, "Done."]), name="company", processes=False)

    ran = []
    async with company("File it") as team:
        await team.run("Go")
    assert await differences(company("File it"), recorded=False) == []
    assert await differences(company("Burn it"), recorded=False) == ["clerk has no recorded answer to: Burn it"]
    assert len(ran) == 1


async def test_cancels_steering_and_forks_replay_the_same(client, ledger):
    async with desk.desk(processes=False):
        cancelled = await client.submit("desk", "orders lookup:a hold:b", session_id="s")
        await ledger.sees("hold", "b")
        await cancelled.cancel()
        steered = await client.submit("desk", "orders refund:c", session_id="s")
        await until(client.approvals)
        await client.submit("desk", "orders lookup:d", session_id="s", when_busy="steer")
        await steered.result()
        fork = await client.session("desk", "s").fork()
        await client.run("desk", "billing lookup:e", session_id=fork.id)
    effects = (ledger.folder / "ledger").read_text()
    rows = await replayed(desk.desk())
    assert sorted((row.after.status, row.differences) for row in rows) == [("cancelled", []), *[("done", [])] * 2]
    assert (ledger.folder / "ledger").read_text() == effects


def order(*stages, effects):
    async def flow(message, ctx):
        for name, *arguments in stages:
            if name == "ask":
                await ctx.ask("confirm", *arguments)
            elif name == "receive":
                await ctx.receive(*arguments)
            else:
                await ctx.step(name, lambda *given: effects.append(given), *arguments)

    return Workflow(flow, name="order", processes=False)


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ([("charge", 5), ("ask", "Ship?"), ("ship",), ("thank",)], None),
        ([("charge", 6), ("ask", "Ship?")], "has come back with other arguments"),
        ([("bill", 5), ("ask", "Ship?")], "A step has no recording: 'bill'"),
        ([("ask", "Ship?")], "does not come to these recorded steps: 'charge'"),
        ([("charge", 5), ("ask", "Send?")], "A step has no recording: 'confirm'"),
        ([("charge", 5), ("receive", "paid")], "does not come to these recorded steps: 'confirm'"),
        ([("charge", 5)], "does not come to these recorded steps: 'confirm'"),
    ],
)
async def test_it_says_whether_a_deploy_would_break_a_waiting_workflow(client, stages, said):
    async with order(("charge", 5), ("ask", "Ship?"), ("ship",), effects=(effects := [])):
        await client.submit("order", "go")
        await until(client.questions)
    found = await differences(order(*stages, effects=effects))
    assert (said in str(found) if said else found == []) and effects == [(5,)], found


@pytest.mark.parametrize(
    ("stages", "said"),
    [
        ([("receive", "paid"), ("ask", "Ship?"), ("ship",)], []),
        ([("receive", "paid"), ("ship",), ("ask", "Ship?")], ["'ship' now comes before 'confirm'"]),
        ([("ask", "Ship?"), ("ship",)], ["The workflow no longer waits for the signal 'paid'"]),
    ],
)
async def test_a_step_that_no_longer_waits_its_turn_is_a_difference(client, stages, said):
    async with order(("receive", "paid"), ("ask", "Ship?"), ("ship",), effects=[]):
        await (task := await client.submit("order", "go")).send("paid")
        await client.answer((await until(client.questions))[0].id, "Yes")
        await task.result()
    assert await differences(order(*stages, effects=[])) == said


async def test_a_clean_up_that_now_raises_is_a_difference(client):
    def undoing(divisor):
        async def flow(message, ctx):
            try:
                await ctx.ask("ask", "Go on?")
            finally:
                print(await ctx.step("undo", lambda: 1) / divisor)

        return Workflow(flow, name="flow", processes=False)

    async with undoing(1):
        task = await client.submit("flow", "go")
        await until(client.questions)
        await task.cancel()
    assert await differences(undoing(1)) == []
    assert await differences(undoing(0)) == ["A call is new: the workflow's clean-up fails"]


async def test_the_row_of_a_waiting_task_names_the_cause(client):
    def pay(amount: int):
        raise AssertionError

    def changed(**options):
        return SwarmTeam([Agent("clerk", model=ScriptedModel([]), **options)], name="till")

    async with till(pays(500), []):
        await client.submit("till", "Pay")
        await until(client.approvals)
    assert await differences(changed(tools=[pay])) == ["A call now needs no approval: clerk: pay(amount=500)"]
    assert "no tool 'pay'" in (await differences(changed()))[-1]
    assert "KeyError" in (await differences(changed(instructions=lambda ctx: ctx.context["plan"])))[-1]


async def test_a_waiting_workflow_is_replayed_however_many_tasks_came_after_it(client):
    async def flow(message, ctx):
        return await ctx.receive("go") if message == "wait" else message

    async with Workflow(flow, name="flow", processes=False) as team:
        waiting = await client.submit("flow", "wait")
        await until(lambda: _has_status(waiting, "waiting"))
        await asyncio.gather(team.run("a"), team.run("b"))
    assert sorted(row.after.status for row in await replayed(team, limit=1)) == ["done", "unfinished"]


async def _has_status(task, status):
    return await task.status() == status


async def test_a_failure_and_its_retry_replay_the_same(client):
    async def flow(message, ctx):
        await ctx.step("first", lambda: 1)
        return await ctx.step("flaky", lambda: 1 / tries.pop())

    tries = [1, 0]
    async with Workflow(flow, name="flow", processes=False) as team:
        with pytest.raises(TaskFailed):
            await team.run("go", task_id="t")
        await (await client.task("t").retry()).result()
    assert [(row.verdict, row.after.status) for row in await replayed(team)] == [("same", "failed"), ("same", "done")]


@pytest.mark.parametrize("name", ["version-1", "version-2", "version-2-crashed", "version-3-crashed"])
async def test_the_tasks_of_released_stores_replay_the_same(name, tmp_path, monkeypatch, ledger):
    with NatsServer(unpacked(name, tmp_path / "nats")) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        rows = []
        for team in shop.teams.values() if "crashed" in name else [desk.desk(limits=shop.TEN_YEARS)]:
            rows += await replayed(team, limit=0)
    assert len(rows) >= 4 and [(row.task_id, row.differences) for row in rows if row.differences] == []
    assert not (ledger.folder / "ledger").exists()


@pytest.fixture
async def export(bus):
    async with till(pays(5), []) as team:
        await team.run("Pay 5 €", session_id="s")
    return "\n".join(await export_session(None, "till", "s")) + "\n"


async def test_an_export_replays_with_no_bus_however_it_was_saved(export, tmp_path, monkeypatch):
    monkeypatch.delenv("NATS_URL")
    for encoding in "ascii", "utf-8-sig", "utf-16":
        (path := tmp_path / "s.jsonl").write_text(export, encoding, newline="\r\n")
        assert [(row.verdict, row.message) for row in await replay(till([], []), path)] == [("same", "Pay 5 €")]


async def test_an_export_that_cannot_be_used_gets_its_cause(export, tmp_path):
    lines = export.splitlines(keepends=True)
    for text, cause in [
        ("", "is empty"),
        (export[: len(export) // 2], "its end is missing"),
        ("".join(lines[:2] + lines[3:]), "has been changed"),
        (export.replace('"teambus_export": 3', '"teambus_export": 99'), "Upgrade it"),
        (json.dumps({"type": "task_accepted", "session_id": "s"}), "a plain export"),
        ("hello", "no full export"),
    ]:
        (path := tmp_path / "s.jsonl").write_text(text)
        with pytest.raises(InvalidInput, match=cause):
            await replay(till([], []), path)
