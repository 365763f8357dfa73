"""teambus inside other programs: forks, threads, several event loops, and newer Pythons."""

import json
import sys

import pytest

from tests.support.desk import APP
from tests.support.model_server import ModelServer


@pytest.mark.parametrize("on_a_bus", [False, True], ids=["private bus", "named bus"])
@pytest.mark.parametrize("processes", [False, True])
def test_a_team_that_has_run_runs_in_a_fork_and_goes_on_in_the_parent(cli, request, on_a_bus, processes):
    if on_a_bus:
        request.getfixturevalue("bus")
    script = f"""
        import asyncio, os, sys
        from teambus import FunctionAgent, SwarmTeam

        team = SwarmTeam([FunctionAgent("loud", str.upper)], processes={processes})

        def say(text):
            print(asyncio.run(team.run(text, timeout=40)).content, flush=True)

        say("before")
        if not (child := os.fork()):
            say("child")
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        say("after")
    """
    assert cli.python(cli.write("script.py", script)).stdout.split() == ["BEFORE", "CHILD", "AFTER"]


def test_one_client_serves_several_loops_and_a_fork_and_leaves_no_connection_open(cli, bus, ledger):
    cli.start("up", APP)
    script = """
        import asyncio, os
        from teambus import Client

        client = Client()

        def look_up(tag):
            print(asyncio.run(client.run("desk", f"orders lookup:{tag}", timeout=40)).content[-1], flush=True)
            return len(os.listdir("/dev/fd"))

        assert look_up("a") == look_up("b") == look_up("c")
        if not (child := os.fork()):
            look_up("d")
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert cli.python(cli.write("script.py", script)).stdout.split() == list("abcd")


@pytest.mark.parametrize("shared", [False, True], ids=["a team each", "one team"])
def test_one_threads_end_does_not_cancel_anothers_async_tool(cli, bus, shared):
    script = f"""
        import asyncio, threading
        from teambus import FunctionAgent, SwarmTeam

        quick_began, slow_began, quick_ended = threading.Event(), threading.Event(), threading.Event()

        async def work(message):
            (slow_began if message == "slow" else quick_began).set()
            while not (quick_ended if message == "slow" else slow_began).is_set():
                await asyncio.sleep(0.01)
            return message

        def make():
            return SwarmTeam([FunctionAgent("a", work)], processes=False)

        first = make()
        second = first if {shared} else make()

        async def quick():
            running = asyncio.create_task(first.run("quick"))
            while not slow_began.is_set():  # So that this loop is the last to have called.
                await first.approvals()
            print((await running).content)

        def in_thread():
            asyncio.run(quick())
            quick_ended.set()

        threading.Thread(target=in_thread).start()
        quick_began.wait()
        print(asyncio.run(second.run("slow")).content)
    """
    assert cli.python(cli.write("script.py", script)).stdout.split() == ["quick", "slow"]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_json_is_json_whatever_the_encoding_of_the_output(cli, bus, encoding):
    app = cli.write("app.py", "from teambus import *\nteam = SwarmTeam([FunctionAgent('a', str.strip)])")
    printed = cli("run", app, "Zoë 東京 🙂", "--json", env={"PYTHONIOENCODING": encoding}).stdout
    assert json.loads(printed)["content"] == "Zoë 東京 🙂"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the `type` statement")
def test_a_scripts_type_aliases_reach_its_worker(cli, bus):
    script = """
        from typing import Literal
        from teambus import Agent, SwarmTeam
        from teambus.testing import ScriptedModel, call

        type Level = Literal["low", "high"]
        type Pair[T] = tuple[T, T]
        type Tree = int | list[Tree]

        def depth(tree: Tree) -> int:
            return 0

        def alarm(level: Level, rooms: Pair[int]) -> str:
            return f"{level} {rooms} {depth(1)}"

        def reply(asked):
            return asked.messages[-1].content if asked.number else call("alarm", level="low", rooms=[1, 2])

        SwarmTeam([Agent("a", model=ScriptedModel(reply), tools=[alarm])]).print_response("Go", stream=False)
    """
    assert cli.python(cli.write("script.py", script)).stdout == "low (1, 2) 0\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs deferred annotations")
def test_unquoted_types_that_only_a_checker_imports_do_no_harm(cli, bus):
    script = """
        from typing import TYPE_CHECKING
        from teambus import Agent, Workflow
        from teambus.testing import ScriptedModel, call

        if TYPE_CHECKING:
            from collections.abc import Sequence
            from sqlite3 import Connection
            from teambus import ToolContext, WorkflowContext

        def add(numbers: Sequence[int], ctx: ToolContext, db: Connection | None = None) -> int:
            return sum(numbers)

        def told(ctx: ToolContext) -> str:
            return "Add."

        async def flow(message: str, ctx: WorkflowContext) -> str:
            return (await ctx.call("sum", "a", message)).content

        def reply(asked):
            return asked.messages[-1].content if asked.number else call("add", numbers=[1, 2])

        agent = Agent("a", model=ScriptedModel(reply), tools=[add], instructions=told)
        Workflow(flow, [agent]).print_response("Go", stream=False)
    """
    assert cli.python(cli.write("script.py", script)).stdout == "3\n"


def test_a_fork_ends_cleanly_while_its_parent_has_connections_to_a_model(cli, bus, process_tree):
    script = """
        import asyncio, os, sys
        from teambus import Agent, OpenAIChat, SwarmTeam

        team = SwarmTeam([Agent("a", model=OpenAIChat("m", base_url=sys.argv[1]))], name="t", processes=False)
        asyncio.run(team.run("Go"))
        if not (child := os.fork()):
            sys.exit()
        print(os.waitpid(child, 0)[1], asyncio.run(team.run("Go")).content)
    """
    with ModelServer(lambda _: "ok") as server:
        assert cli.python(cli.write("script.py", script), server.url).stdout == "0 ok\n"
