"""Workflows in real processes, through kills and new code."""

import os
import signal
import time

import pytest

from teambus import Client, TaskFailed
from tests.support.commands import until
from tests.support.nats_server import NatsServer

APP = """
from teambus import Agent, OutcomeUnknown, Workflow, tool
from teambus.testing import ScriptedModel, call
from tests.support.desk import Ledger, hold, lookup, obey, refund

@tool(approval=lambda tag: len(Ledger().find("hold")) > 0)
async def fickle(tag: str) -> str:
    return await hold(tag)

async def flow(message, ctx):
    {body}

team = Workflow(flow, [Agent("clerk", model=ScriptedModel(obey), tools=[refund, fickle])], name="flow")
"""


def app(cli, *lines):
    return cli.write("app.py", APP.format(body="\n    ".join(lines)))


@pytest.mark.parametrize("due_while_down", [False, True])
async def test_each_kind_of_wait_survives_a_kill_of_everything(cli, ledger, tmp_path, monkeypatch, due_while_down):
    waits = 'ctx.ask("ask", "Well?"), ctx.call("call", "clerk", "refund:a"), ctx.sleep("sleep", 5)'
    code = app(
        cli,
        "import asyncio",
        'await ctx.step("before", lookup, "before")',
        f"answer, reply, _ = await asyncio.gather({waits})",
        'return [answer, reply.content, await ctx.step("after", lookup, "after")]',
    )
    with NatsServer(tmp_path / "nats") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        up = cli.start("up", code)
        async with Client() as client:
            task = await client.submit("flow", "go")
            [question], [approval] = await until(client.questions), await until(client.approvals)
            up.kill()
            server.kill()
            await until(lambda: not due_while_down or time.time() > question.asked_at + 5)
            server.start()
            await client.answer(question.id, "Yes")
            cli.start("up", code, "--replicas", 2)
            await client.approve(approval.id)

            assert (await task.result(60)).content == '["Yes","clerk: refunded a","found after"]'
            [woke] = [event.at async for event in task.events() if event.type == "sleep_ended"]
    assert woke >= question.asked_at + 5
    assert [row["tag"] for row in ledger.find("lookup")] == ["before", "after"] and len(ledger.find("refund")) == 1


async def test_a_kill_leaves_only_the_running_step_unknown(cli, client, ledger):
    code = app(
        cli,
        'said = [await ctx.step("one", lookup, "one")]',
        "try:",
        '    await ctx.step("plain", hold, "plain")',
        "except OutcomeUnknown as error:",
        "    said.append(error.step)",
        'return [*said, await ctx.step("safe", hold, "safe", idempotent=True), await ctx.step("two", lookup, "two")]',
    )
    cli.start("up", code)
    task = await client.submit("flow", "go")
    for tag in "plain", "safe":
        os.kill((await ledger.sees("hold", tag))["pid"], signal.SIGKILL)
    ledger.release("safe")
    assert (await task.result()).content == '["found one","plain","held safe","found two"]'
    assert [row["tag"] for row in ledger.find("hold") + ledger.find("lookup")] == [
        "plain",
        "safe",
        "safe",
        "one",
        "two",
    ]


async def test_a_call_that_a_rule_let_pass_is_not_approved_and_run_again_after_a_kill(cli, client, ledger):
    cli.start("up", app(cli, 'return (await ctx.call("call", "clerk", "fickle:a")).content'))
    task = await client.submit("flow", "go")
    os.kill((await ledger.sees("hold", "a"))["pid"], signal.SIGKILL)
    assert "outcome is unknown" in (await task.result(60)).content and len(ledger.find("hold")) == 1


async def test_a_stopping_worker_finishes_its_step_and_hands_the_rest_on(cli, client, ledger):
    code = app(cli, 'return [await ctx.step("one", hold, "a"), await ctx.step("two", lookup, "b")]')
    cli.start("coordinator", code)
    old = cli.start("worker", code, "--agent", "leader")
    task = await client.submit("flow", "go")
    await ledger.sees("hold", "a")
    old.terminate()
    old.wait_for("stopping when")
    ledger.release("a")
    assert old.wait() == 0 and not ledger.find("lookup")
    cli.start("worker", code, "--agent", "leader")
    assert (await task.result()).content == '["held a","found b"]'


async def test_code_can_change_while_tasks_wait_and_a_mismatch_can_be_mended(cli, client, ledger):
    look, ask = 'await ctx.step("look", lookup, {})', 'await ctx.ask("ask", "Well?")'
    running = cli.start("up", app(cli, 'await ctx.step("old", lookup, "old")', look.format("message"), ask))
    task = await client.submit("flow", "a")
    [question] = await until(client.questions)

    def deploy(*lines):
        running.terminate()
        running.wait()
        return cli.start("up", app(cli, *lines))

    running = deploy(look.format('"other"'), ask)
    await client.answer(question.id, "Yes")
    with pytest.raises(TaskFailed, match="'look' has come back with other arguments"):
        await task.result()
    deploy('await ctx.step("new", lookup, "new")', f"return [{ask}, {look.format('message')}]")
    assert (await (await task.retry()).result()).content == '["Yes","found a"]'
    assert [row["tag"] for row in ledger.find("lookup")] == ["old", "a", "new"]
