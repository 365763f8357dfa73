import asyncio

import pytest

from teambus import AgentUnavailable, FunctionAgent, InvalidInput, NotFound, RemoteAgent, SwarmCenterTeam
from tests.support import desk as support
from tests.support.commands import is_running, until
from tests.support.desk import APP, EXPERT, desk, worker

pytestmark = pytest.mark.usefixtures("bus")


async def test_a_worker_started_by_hand_joins_as_a_remote_agent(cli, ledger):
    expert = cli.start("worker", EXPERT)
    remote = RemoteAgent("expert-service")
    async with SwarmCenterTeam(support.team.triage, [remote]) as team:
        assert remote.name == "Expert"
        result = await team.run("expert lookup:a")
    assert result.content == "Expert: found a" and ledger.find("lookup")[0]["pid"] == expert.pid
    assert [(move.from_agent, move.to_agent) for move in result.transfers] == [
        ("triage", "Expert"),
        ("Expert", "triage"),
    ]
    info = await remote.fetch_info()
    assert (info.role, info.model, info.replicas, info.tools[0]) == ("Does Expert", "scripted", 1, "lookup")


async def test_an_agent_that_nobody_serves_is_unavailable():
    team = SwarmCenterTeam(support.team.triage, [RemoteAgent("typo")], processes=False)
    outcomes = await asyncio.gather(RemoteAgent("typo").fetch_info(), team.run("hello"), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [AgentUnavailable] * 2 and "'typo'" in str(outcomes[1])


@pytest.mark.system
async def test_members_change_from_the_command_line_under_load(cli, client, ledger):
    team = cli.start("up", APP, "--replicas", 2)
    cli.start("worker", EXPERT)
    answers, enough = [], asyncio.Event()

    async def load():
        while not enough.is_set():
            answers.append((await client.run("desk", "orders lookup:x")).content)
            await asyncio.sleep(0.02)

    given = await client.submit("desk", "billing hold:a")
    await ledger.sees("hold", "a")
    await client.session("desk", "s", create=True).set_agent_name("billing")
    loads = asyncio.gather(load(), load())
    await asyncio.to_thread(cli, "team", "add", "desk", "expert-service")
    await asyncio.to_thread(cli, "team", "remove", "desk", "billing")
    enough.set()
    await loads
    ledger.release("a")

    assert set(answers) == {"orders: found x"}
    assert (await given.result()).content == "billing: held a"
    assert (await client.run("desk", "billing", session_id="s")).content == "triage heard billing"
    assert (await client.run("desk", "expert lookup:b")).content == "Expert: found b"
    assert "falls back to it" in cli("team", "remove", "desk", "triage", status=2).stderr
    assert "'nobody'" in cli("team", "remove", "desk", "nobody", status=2).stderr

    team.kill()
    again = cli.start("coordinator", APP)
    assert "Expert was added" in again.output and "billing was removed" in again.output
    assert [row["name"] for row in cli.json("team", "show", "desk")] == ["triage", "orders", "Expert"]
    cli("team", "add", "desk", "billing")
    assert [row["name"] for row in cli.json("team", "show", "desk")] == ["triage", "orders", "billing", "Expert"]
    cli.start("coordinator", APP, "--reset-team")
    assert [row["name"] for row in cli.json("team", "show", "desk")] == ["triage", "orders", "billing"]


async def test_a_script_adds_refreshes_and_removes_members(ledger):
    async with desk() as team:
        await team.add_agent(worker("analyst"))
        assert (await team.run("analyst lookup:a")).content == "analyst: found a"
        await team.add_agent(FunctionAgent("analyst", lambda _: "refreshed"))
        await until(lambda: not is_running(ledger.find("lookup")[0]["pid"]))
        assert (await team.run("analyst")).content == "refreshed"

        parked = asyncio.create_task(team.run("billing lookup:b refund:b"))
        [approval] = await until(team.approvals)
        await team.remove_agent("billing")
        assert (await team.run("billing")).content == "triage heard billing"
        await team.approve(approval.id)
        assert (await parked).content == "billing: found b | refunded b"
        await until(lambda: not is_running(ledger.find("refund")[0]["pid"]))

        with pytest.raises(NotFound):
            await team.remove_agent("billing")
        with pytest.raises(InvalidInput):
            await team.add_agent("billing")
    async with desk() as team:  # The analyst's code went with the team that added it.
        assert (await team.run("analyst")).content == "triage heard analyst"


async def test_a_script_points_one_sessions_member_at_an_agent_of_its_own(ledger):
    async with desk(processes=False) as team:
        await team.session("s").set_agent_ref("orders", FunctionAgent("stand-in", lambda _: "standing in"))
        assert (await team.run("orders", session_id="s")).content == "standing in"
        assert (await team.run("orders")).content == "orders: orders"
    async with desk(processes=False) as team:
        assert (await team.run("orders", session_id="s")).content == "orders: orders"


async def test_two_teams_may_each_have_an_agent_of_one_name(ledger):
    teams = [
        SwarmCenterTeam(support.team.triage, [FunctionAgent("writer", lambda _, said=said: said)], processes=False)
        for said in "ab"
    ]
    async with teams[0], teams[1]:
        assert [(await team.run("writer")).content for team in teams * 3] == list("ab") * 3
