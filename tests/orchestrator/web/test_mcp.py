"""Teams over MCP, as the SDK's own client sees them."""

import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.support.commands import until

TEAMS = ["support", "asking", "echo", "form"]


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
            ({"team": "echo", "message": 5}, "message"),
            ({"team": "echo", "message": "Hi", "session_id": 5}, "session"),
            ({"team": "echo", "message": "note and fail"}, "out of credit"),
        ):
            result = await client.call_tool("ask", arguments)
            assert result.is_error and cause in result.content[0].text


def test_an_unknown_team_is_an_error_and_stdout_stays_empty(site):
    done = site.cli("mcp", "suport", env=site.env, status=3)
    assert done.stdout == "" and "support" in done.stderr
