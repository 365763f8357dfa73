"""Kills in the middle of a fan-out."""

import os
import signal

import pytest

from tests.support.commands import descendants, until

APP = """
from teambus import Team
from teambus.testing import ScriptedModel, call
from tests.support.desk import Ledger, worker

async def lead(request):
    Ledger().note("lead", len(request.messages))
    if len(request.messages) == 1:
        tasks = {"quick": "lookup:q", "slow": "lookup:s think:s"}
        return [call("transfer_task_to_member", member_id=id, task_description=task) for id, task in tasks.items()]
    await Ledger().released("leader")
    return " & ".join(message.content for message in request.messages[2:])

team = Team([worker("quick"), worker("slow")], model=ScriptedModel(lead))
"""


@pytest.mark.parametrize("victim", ["worker leader", "worker slow", "worker quick", "coordinator team"])
@pytest.mark.usefixtures("process_tree")
async def test_no_finished_members_work_is_repeated(victim, bus, cli, client, ledger):
    up = cli.start("up", cli.write("app.py", APP))
    task = await client.submit("team", "Go")
    await ledger.sees("think", "s")
    async for event in task.events():
        if event.type == "member_response":
            break
    if victim == "worker leader":
        ledger.release("s")
        await until(lambda: len(ledger.find("lead")) == 2)
    [pid] = [pid for pid, command in descendants(up.pid).items() if command.endswith(victim)]
    os.kill(pid, signal.SIGKILL)
    ledger.release("s"), ledger.release("leader")

    assert (await task.result()).content == "quick: found q & slow: found s"
    assert sorted(row["tag"] for row in ledger.find("lookup")) == ["q", "s"]
    assert [step for step in ledger.model_calls() if step[0] == "quick"] == [("quick", 0), ("quick", 2)]
    assert len(ledger.find("lead", 1)) == 1
