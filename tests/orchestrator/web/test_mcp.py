"""Teams over MCP, as the SDK's own client sees them."""

import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from teambus import Client as TeambusClient
from teambus.gateways import mcp_server
from tests.support.commands import until

TEAMS = ["support", "asking", "echo", "form", "napping"]


@pytest.fixture(params=["stdio", "http"])
def connect(request, site):
    def connect(team):
        command = {
            "command": sys.executable,
            "args": ["-m", "teambus", "mcp", team],
            "env": site.cli.environment(site.env),
        }
        return Client(StdioServerParameters(**command) if request.param == "stdio" else f"{site.url}/mcp/{team}")

    return connect


async def test_ask_runs_a_task_with_progress_and_a_cancel_reaches_it(site, connect):
    steps, hold = [], site.hold("order-2")

    async def note(progress, total, message):
        steps.append(message)

    async with connect("support") as client:
        result = await client.call_tool("ask", {"message": "Where is 1?"}, progress_callback=note)
        assert result.content[0].text == "Order 1 left the warehouse on Monday." and "order_status" in str(steps)

        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "ask", {"message": "Where is 2?"})
            await until(lambda: site.cli.json("tasks", "--status", "running", env=site.env))
            calls.cancel_scope.cancel()
        await until(lambda: site.cli.json("tasks", env=site.env)[0]["status"] == "cancelled")
    hold.release()


@pytest.fixture
async def bus_client(site, monkeypatch):
    monkeypatch.setenv("TEAMBUS_NAMESPACE", site.env["TEAMBUS_NAMESPACE"])
    async with TeambusClient(site.env["NATS_URL"]) as client:
        yield client


async def test_a_caller_is_told_of_an_approval_and_fetches_the_result_later(connect, bus_client):
    async with connect("support") as client:
        told = await client.call_tool("ask", {"message": "refund 7"}, read_timeout_seconds=10)
        task_id, session_id = told.meta["teambus/task_id"], told.meta["teambus/session_id"]
        assert (told.is_error, told.meta["teambus/status"]) == (False, "awaiting_approval")
        assert "waits for approval of refund" in told.content[0].text and task_id in told.content[0].text
    async with connect("support") as client:
        assert (await client.call_tool("ask", {"task_id": task_id})).content == told.content
        [approval] = await bus_client.session("support", session_id).approvals()
        await bus_client.approve(approval.id)
        assert (await client.call_tool("ask", {"task_id": task_id})).content[0].text == "Refunded 20.00 for order 7."
    assert [task.task_id async for task in bus_client.tasks("support", session_id=session_id)] == [task_id]


async def test_a_caller_is_told_of_a_sleep_and_of_a_wait_ahead_of_its_task(site):
    async with Client(f"{site.url}/mcp") as client:
        told = await client.call_tool("ask", {"team": "napping", "message": "Go"})
        assert "the end of a sleep" in told.content[0].text
        for status in ("awaiting_approval", "queued"):
            told = await client.call_tool("ask", {"team": "support", "message": "refund 8", "session_id": "line"})
            assert told.meta["teambus/status"] == status and "waits for approval" in told.content[0].text


async def test_a_caller_who_gives_up_does_not_cancel_a_task_that_waits(bus_client, monkeypatch):
    monkeypatch.setattr(mcp_server, "LOOK_SECONDS", 3600)  # So that the caller's timeout comes first.
    session = bus_client.session("support", "impatient", create=True)
    server = mcp_server.mcp_server(bus_client, lambda _: "support")
    async with Client(server) as client, anyio.create_task_group() as calls:
        calls.start_soon(client.call_tool, "ask", {"message": "refund 9", "session_id": session.id})
        [approval] = await until(session.approvals)
        calls.cancel_scope.cancel()
    await bus_client.approve(approval.id)
    assert (await bus_client.task(approval.task_id).result()).content == "Refunded 20.00 for order 9."


async def test_slow_work_is_not_held_until_the_callers_timeout(site, bus_client, monkeypatch):
    monkeypatch.setattr(mcp_server, "HOLD_SECONDS", 0)
    hold = site.hold("order-3")
    async with Client(mcp_server.mcp_server(bus_client, lambda _: "support")) as client:
        told = await client.call_tool("ask", {"message": "Where is 3?"})
        assert "not finished yet" in told.content[0].text
        hold.release()
        await bus_client.task(task_id := told.meta["teambus/task_id"]).result()
        assert "Order 3 left" in (await client.call_tool("ask", {"task_id": task_id})).content[0].text
    async with Client(f"{site.url}/mcp/echo") as client:
        assert "not served here" in (await client.call_tool("ask", {"task_id": task_id})).content[0].text


async def test_a_typed_team_gives_a_structured_result(connect):
    async with connect("form") as client:
        [tool] = (await client.list_tools()).tools
        assert tool.output_schema["required"] == ["files"]
        assert (await client.call_tool("ask", {"message": "Go"})).structured_content == {"files": []}


async def test_the_sessions_next_message_answers_a_question(connect):
    async with connect("asking") as client:
        asked = await client.call_tool("ask", {"message": "Which?"})
        answer = {"message": "This one", "session_id": asked.meta["teambus/session_id"]}
        assert asked.content[0].text == "Which?" and answer["session_id"] in asked.content[1].text
        assert (await client.call_tool("ask", answer)).content[0].text == "This one"


async def test_with_several_teams_the_caller_names_one_and_errors_say_why(site):
    async with Client(f"{site.url}/mcp") as client:
        [tool] = (await client.list_tools()).tools
        assert tool.input_schema["properties"]["team"]["enum"] == sorted(TEAMS)
        assert (await client.call_tool("ask", {"team": "echo", "message": "Hi"})).content[0].text == "You said: Hi"
        for arguments, cause in (
            ({"message": "Hi"}, "Say which team"),
            ({"task_id": "nothing"}, "no task"),
            ({"task_id": "t", "message": "Hi"}, "task_id alone"),
            ({"team": "echo", "message": 5}, "message"),
            ({"team": "echo", "message": "Hi", "session_id": 5}, "session"),
            ({"team": "echo", "message": "note and fail"}, "out of credit"),
        ):
            result = await client.call_tool("ask", arguments)
            assert result.is_error and cause in result.content[0].text


def test_an_unknown_team_is_an_error_and_stdout_stays_empty(site):
    done = site.cli("mcp", "suport", env=site.env, status=3)
    assert done.stdout == "" and "support" in done.stderr
