import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from teambus import Agent, Attachment, SwarmTeam, testing
from teambus_protocol.schema.errors import InvalidInput, MissingExtra, ToolError, Unavailable
from teambus_protocol.schema.ids import tool_name
from teambus_worker.tools.base import Unanswered
from teambus_worker.toolsets.mcp import MCPToolSet
from tests.worker.tools.using import refusals_of
from tests.worker.toolsets.calling import Caller, opened, running, until, written

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


@contextmanager
def http_server(port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
    with process:
        try:
            yield port
        finally:
            process.kill()


async def test_a_stdio_servers_tools_are_offered_and_called(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "s3cret")
    async with opened(MCPToolSet(command=COMMAND, env={"GIVEN": "on purpose"})) as call:
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in call.tools)
        assert call.idempotent == {"add", tool_name("env.get/all")}
        assert call.tools["add"].spec.description == "Add two numbers."
        assert await call("add", a=2, b=None) == "3"
        assert await call.tools["picture"].bind({}, call.session)() == [Attachment(b"png", "image/png")]
        environment = await call(tool_name("env.get/all"))
        assert "s3cret" not in environment and "on purpose" in environment
        with pytest.raises(ToolError, match="The shop is shut"):
            await call("refuse")
        with pytest.raises(ToolError, match="'a' missing"):
            await call("add")
        pid = await call("pid")
    assert not running(pid)


async def test_tools_can_be_chosen_prefixed_and_made_to_need_approval():
    async with opened(MCPToolSet(command=COMMAND, include=["add", "pid"], approval=["pid"], prefix="x_")) as call:
        assert {name: tool.options.approval for name, tool in call.tools.items()} == {"x_add": False, "x_pid": True}
        assert await call("x_add", a=1) == "2"
    with pytest.raises(InvalidInput, match=r"no tool 'ad'\. It has: add"):
        await MCPToolSet(command=COMMAND, approval=["ad"]).open()


async def test_a_server_that_died_between_calls_is_started_again_once():
    pids = set()

    async def ask():
        pids.add(await call("pid"))

    async with opened(MCPToolSet(command=COMMAND)) as call:
        first = await call("pid")
        os.kill(int(first), signal.SIGKILL)
        await until(lambda: not running(first))
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(ask)
    assert len(pids) == 1 and first not in pids


async def test_a_toolset_that_two_agents_share_stays_open_for_the_second():
    shared = MCPToolSet(command=COMMAND)
    await shared.open()
    pid = await Caller(shared)("pid")
    await shared.open()
    await shared.close()
    assert await Caller(shared)("pid") == pid
    await shared.close()
    assert not running(pid)


async def test_a_call_that_kills_the_server_is_not_repeated(tmp_path):
    async with opened(MCPToolSet(command=COMMAND)) as call:
        with pytest.raises(ToolError, match="may or may not have taken effect"):
            await call("die", log=str(tmp_path / "log"))
        assert await call("add", a=1) == "2"
    assert (tmp_path / "log").read_text() == "ran\n"


async def test_a_cancelled_call_leaves_the_connection_usable(tmp_path):
    async with opened(MCPToolSet(command=COMMAND)) as call:
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: call("hang", pid_file=str(tmp_path / "pid")))
            pid = await written(tmp_path / "pid")
            group.cancel_scope.cancel()
        assert await call("pid") == pid


@pytest.mark.system
async def test_an_http_server_is_sent_the_headers_and_may_restart():
    with http_server() as port:
        toolset = MCPToolSet(url=f"http://127.0.0.1:{port}/mcp", headers={"Authorization": "Bearer t"})
        await toolset.open()
    call = Caller(toolset)
    try:
        with pytest.raises(ToolError, match="cannot be reached"):
            await call("pid")
        for _ in range(2):
            with http_server(port):
                assert await call("header", name="authorization") == "Bearer t"
    finally:
        await toolset.close()


async def test_a_server_that_cannot_start_is_named():
    with pytest.raises(InvalidInput, match="'no-such-program' was not found"):
        await MCPToolSet(command="no-such-program --flag").open()
    with pytest.raises(Unavailable, match="'shop' cannot be reached"):
        await MCPToolSet("shop", command=[sys.executable, "-c", "pass"]).open()


async def test_a_busy_server_ends_when_the_worker_is_killed(tmp_path):
    script = f"""
import asyncio
from teambus_worker.toolsets.mcp import MCPToolSet

async def main():
    await (toolset := MCPToolSet(command={COMMAND!r}, include=["hang"])).open()
    await toolset.tools()[0].bind(dict(pid_file="pid", busy=True), None)()

asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as worker:
        try:
            pid = await written(tmp_path / "pid")
        finally:
            worker.kill()
        assert await until(lambda: not running(pid))


@pytest.mark.parametrize(
    "options", [{}, {"command": "a", "url": "http://a"}, {"url": "a"}, {"command": "a", "headers": {"a": "b"}}]
)
def test_contradictory_options_are_refused(options):
    with pytest.raises(InvalidInput):
        MCPToolSet(**options)


def test_without_the_extra_the_install_command_is_given(monkeypatch):
    monkeypatch.setattr("teambus_worker.toolsets.mcp.find_spec", lambda _: None)
    with pytest.raises(MissingExtra, match=r"teambus\[mcp\]"):
        MCPToolSet(command="server")


async def test_text_and_data_are_both_shown_and_schemas_are_made_fit_for_providers():
    async with opened(MCPToolSet(command=COMMAND)) as call:
        assert await call("summed") == 'Found 1.\n{"rows": [7]}'
        assert list(refusals_of(call.tools["plot"].spec.parameters)) == []
        assert await call("plot", points="[1]", corner=[1, 2]) == "[1] (1.0, 2.0)"


async def test_a_changed_list_of_tools_is_offered_at_the_next_model_call(bus):
    offered = []

    def reply(request):
        offered.append({"log_in", "account"} & {tool.name for tool in request.tools})
        return [testing.call("log_in"), testing.call("account"), request.messages[-1].content][request.number]

    agent = Agent("a", tools=[MCPToolSet(command=COMMAND)], model=testing.ScriptedModel(reply))
    async with SwarmTeam([agent], processes=False) as team:
        assert (await team.run("Go")).content == "Welcome."
    assert offered == [{"log_in"}, {"account"}, {"account"}]


@pytest.mark.parametrize(("status", "words"), [(404, "Session not found"), (400, "Bad Request: No valid session ID")])
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_server_that_forgot_our_session_gets_a_new_one(status, words, idempotent):
    sessions, calls = set(), []
    listed = {"name": "note", "inputSchema": {"type": "object"}, "annotations": {"idempotentHint": idempotent}}

    async def serve(request):
        asked = await request.json()
        reply, headers = {"jsonrpc": "2.0", "id": asked.get("id")}, {}
        if asked["method"] == "initialize":
            sessions.add(headers.setdefault("Mcp-Session-Id", os.urandom(4).hex()))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
            return web.json_response(reply | {"result": about | {"protocolVersion": "2025-06-18"}}, headers=headers)
        if request.headers.get("Mcp-Session-Id") not in sessions:
            return web.json_response(reply | {"error": {"code": -32000, "message": words}}, status=status)
        if "id" not in asked:
            return web.Response(status=202)
        calls.extend([asked] * (asked["method"] == "tools/call"))
        return web.json_response(
            reply | {"result": {"tools": [listed], "content": [{"type": "text", "text": "Noted."}]}}
        )

    app = web.Application()
    app.router.add_post("/mcp", serve)
    async with TestServer(app) as server, opened(MCPToolSet(url=str(server.make_url("/mcp")))) as call:
        sessions.clear()
        assert (await call("note"), len(calls)) == ("Noted.", 1)


async def test_an_empty_cursor_is_followed_and_one_reset_request_fails_alone():
    arrived, reset = [], anyio.Event()

    async def serve(request):
        asked = await request.json()
        reply, params = {"jsonrpc": "2.0", "id": asked.get("id")}, asked.get("params") or {}
        match asked["method"]:
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "old", "version": "1"}}
                return web.json_response(reply | {"result": about | {"protocolVersion": "2025-06-18"}})
            case "tools/list":
                listed = {"name": "pay" if "cursor" in params else "first", "inputSchema": {"type": "object"}}
                return web.json_response(reply | {"result": {"tools": [listed], "nextCursor": ""}})
            case "tools/call":
                arrived.append(asked)
                if len(arrived) == 6:
                    request.transport.abort()
                await reset.wait()
                return web.json_response(reply | {"result": {"content": [{"type": "text", "text": "Paid."}]}})
        if "id" in asked:
            return web.json_response(reply | {"error": {"code": -32601, "message": "No such method"}})
        return web.Response(status=202)

    async def pay():
        try:
            return await call("pay")
        except Unanswered:
            reset.set()
            return "unknown"

    app = web.Application()
    app.router.add_post("/mcp", serve)
    async with TestServer(app) as server, opened(MCPToolSet(url=str(server.make_url("/mcp")))) as call:
        assert sorted(await anyio.gather(*(pay() for _ in range(6)))) == ["Paid."] * 5 + ["unknown"]
    assert len(arrived) == 6
