"""Labels and warnings, and the listings that they filter."""

import os
import signal

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    OpenAIChat,
    RemoteAgent,
    SwarmTeam,
    TaskCancelled,
    TaskFailed,
    tool,
)
from teambus.coordinator.reindex import build_index
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.model_server import Deltas, ModelServer
from tests.support.streams import everything_stored

pytestmark = pytest.mark.usefixtures("bus")
ODD = {"näme. *": "a=b >"}


async def ids(listing, field="task_id"):
    return [getattr(row, field) async for row in listing]


async def test_labels_are_the_sessions_and_filter_all_its_tasks(cli, client, ledger):
    cli.start("up", APP)
    await client.run("desk", "hi", session_id="a", task_id="1")
    await client.run("desk", "hi", session_id="b", task_id="2", labels={"customer": "42"})
    await client.run("desk", "hi", session_id="a", task_id="3", labels={"customer": "42", **ODD})
    await client.run("desk", "hi", session_id="a", task_id="4")
    fork = await client.session("desk", "b").fork(session_id="c")
    cli("submit", "desk", "hi", "--session", "b", "--id", "5", "--label", "customer=43")

    async def check():
        assert await ids(client.tasks(labels={"customer": "42"})) == ["5", "4", "3", "2", "1"]
        assert await ids(client.tasks("desk", labels={"customer": "43"})) == ["5", "2"]
        assert await ids(client.sessions(labels={"customer": "42"}), "session_id") == ["b", "c", "a"]
        assert await ids(client.sessions("desk", labels={"customer": "42", **ODD}), "session_id") == ["a"]

    await check()
    store = await client._link.store()
    await store.purge(store.names.index, f"{store.names.root}.index.>")
    await build_index(store)
    await check()
    assert await fork.get_labels() == {"customer": "42"}
    *_, second, _ = cli.json("tasks", "--label", "customer=42")
    assert await ids(client.tasks(labels={"customer": "42"}, before=second["cursor"])) == ["1"]

    assert cli.json("session", "list")[0]["labels"] == {"customer": "43"}
    assert "Deleted 3 sessions" in cli("session", "delete", "--label", "customer=42").stderr
    assert cli.json("session", "list") == []
    assert not [said for _, said in await everything_stored(client) if ".tag." in said or "customer" in said]
    await client.run("desk", "hi", session_id="a", labels={"customer": "42"})
    assert await ids(client.sessions(labels={"customer": "42"}), "session_id") == ["a"]


@pytest.mark.parametrize("labels", [{"customer": 42}, {"": "a"}, {"a": ""}, {"a=b": "c"}, ["a"], {1: "a"}])
async def test_bad_labels_are_refused(client, labels):
    with pytest.raises(InvalidInput, match="label"):
        await client.submit("desk", "hi", labels=labels)


@pytest.mark.parametrize("arguments", [[], ["desk"], ["--label", "customer"], ["desk", "s", "--label", "a=b"]])
def test_a_deletion_that_does_not_say_what_to_delete_is_refused(cli, arguments):
    assert "--label" in cli("session", "delete", *arguments, status=2).stderr


async def test_a_task_whose_tool_was_cut_off_says_so(cli, client, ledger):
    cli.start("up", APP)
    assert (await client.run("desk", "orders lookup:a", task_id="clean")).warnings == []
    denied = await client.submit("desk", "orders refund:a", task_id="denied")
    await client.deny((await until(client.approvals))[0].id)
    assert (await denied.result()).warnings == []
    assert "Warning (tool_failed): The tool nope" in cli("submit", "desk", "orders nope:a", "--id", "wrong").stderr
    killed = await client.submit("desk", "orders hold:a", task_id="killed")
    os.kill((await ledger.sees("hold", "a"))["pid"], signal.SIGKILL)
    assert [warning.code for warning in (await killed.result()).warnings] == ["outcome_unknown"]

    cancelled = await client.submit("desk", "orders lookup:b hold:c", task_id="cancelled")
    await ledger.sees("hold", "c")
    await cancelled.cancel()
    with pytest.raises(TaskCancelled) as ended:
        await cancelled.result()
    [warning] = ended.value.result.warnings
    assert warning.code == "outcome_unknown" and "The tool hold of orders" in warning.message
    calls = [(e.tool, e.arguments, e.reason) async for e in cancelled.events() if e.type == "tool_call"]
    assert calls == [("lookup", {"tag": "b"}, None), ("hold", {"tag": "c"}, "interrupted")]
    assert (await (await cancelled.retry()).result()).warnings == [warning]

    assert await ids(client.tasks(warning="outcome_unknown")) == ["cancelled~1", "cancelled", "killed"]
    assert await ids(client.tasks(warning="any", status="done")) == ["cancelled~1", "killed", "wrong"]
    assert "done, tool_failed" in cli("tasks", "--warning", "tool_failed").stdout


async def test_a_timeout_and_a_cut_answer_are_warnings():
    import anyio

    @tool(timeout=0.01)
    async def pay() -> None:
        await anyio.sleep_forever()

    async with SwarmTeam([Agent("a", model=ScriptedModel([call("pay"), "ok"]), tools=[pay])], processes=False) as team:
        assert [warning.code for warning in (await team.run("Go")).warnings] == ["outcome_unknown"]
    with ModelServer(lambda _: Deltas([{"content": "Half"}], "length")) as server:
        async with SwarmTeam([Agent("a", model=OpenAIChat("m", base_url=server.url))], processes=False) as team:
            assert [warning.code for warning in (await team.run("Go")).warnings] == ["cut_off"]


async def test_a_remote_member_gets_and_changes_only_its_keys(cli, client):
    code = """
        from teambus import FunctionAgent

        def nosy(message, ctx):
            seen = sorted(ctx.context)
            ctx.context.update(plan="changed", card="changed", new=1)
            return seen

        agent = FunctionAgent("nosy", nosy)
    """
    cli.start("worker", cli.write("nosy.py", code))
    members = [FunctionAgent("own", lambda _: 1 / 0), RemoteAgent("nosy", context_keys=["plan"])]
    async with SwarmTeam(members, name="t", processes=False) as team:
        for session in ("before", "after"):
            with pytest.raises(TaskFailed):
                await team.run("Go", session_id=session, context={"plan": "gold", "card": "4111"})
            await team.session(session).set_agent_name("nosy")
            assert (await team.run("Go", session_id=session)).content == '["plan"]'
            assert await team.session(session).get_context() == {"plan": "changed", "card": "4111"}
            cli("team", "remove", "t", "nosy"), cli("team", "add", "t", "nosy")
    with pytest.raises(InvalidInput, match="must be a list"):
        RemoteAgent("nosy", context_keys="plan")


async def test_a_new_label_value_for_each_task_adds_one_marker_for_each(client):
    async with SwarmTeam([FunctionAgent("echo", lambda message: message)], name="echo", processes=False):
        for number in range(30):
            await client.run("echo", "hi", session_id="s", task_id=f"t{number}", labels={"request": str(number)})
        assert sum(".index.tag." in said for _, said in await everything_stored(client)) == 30
        assert len(await ids(client.tasks(labels={"request": "0"}))) == 30
