"""What helps while a team is being written: the report of a replay, reloading, debugging and types."""

import inspect
import re
from dataclasses import dataclass

import pytest

from teambus import FunctionAgent, InvalidInput, SwarmTeam
from teambus_protocol.schema import events
from tests.support.commands import ROOT, descendants, is_running, wait_until

HUB = """
    from teambus import Agent, SwarmCenterTeam
    from teambus.testing import ScriptedModel, call

    desks = [Agent(name, model=ScriptedModel(["[red]\\x1b[2J" + name])) for name in ("orders", "billing")]
    triage = Agent("triage", model=ScriptedModel([call("transfer_to_{}")]))
    team = SwarmCenterTeam(triage, desks, name="hub", after_worker="relay")
"""
SLOW = """
    from teambus import Agent, SwarmTeam
    from teambus.testing import ScriptedModel, call
    from tests.support.desk import hold

    def reply(request):
        return call("hold", tag="a") if request.messages[-1].content == "slow" else "version {}"

    team = SwarmTeam([Agent("clerk", model=ScriptedModel(reply), tools=[hold])], name="shop")
"""


def test_the_report_shows_both_routes_and_the_status_says_that_they_differ(cli, bus):
    cli("run", cli.write("old.py", HUB.format("orders")), "Where is it?")
    assert "1 task: 1 same, 0 different." in cli("replay", "old.py").stdout
    report = cli("replay", cli.write("new.py", HUB.format("billing")), status=1).stdout
    assert re.search("route +│ triage -> orders +│ triage -> billing", report) and "unchanged code" in report
    assert "Where is it?" in report and "[red]" in report and "\x1b" not in report
    [row] = cli.json("replay", "new.py", status=1)
    assert (row["verdict"], len(row["differences"])) == ("different", 1)
    assert "nothing was replayed" in cli("replay", "new.py", "--session", "other", status=2).stderr


def test_a_reload_takes_work_in_flight_along_and_survives_a_syntax_error(cli, ledger, process_tree):
    up = cli.start("up", cli.write("app.py", SLOW.format(1)), "--reload")
    task = cli("submit", "shop", "slow", "--detach").stdout.strip()
    ledger.wait_for("hold", "a")
    cli.write("app.py", SLOW.format(2))
    up.wait_for("reloaded")
    ledger.release("a")
    assert cli("result", task, "--wait").stdout == "version 2\n" and len(ledger.find("hold")) == 1

    cli.write("app.py", "def broken(:\n")
    up.wait_for("the old code goes on")
    assert "SyntaxError" in up.output and cli("submit", "shop", "quick").stdout == "version 2\n"

    children = descendants(up.pid)
    up.terminate()
    assert up.wait(60) == 0
    wait_until(lambda: not any(map(is_running, children)))


def test_a_tool_of_a_script_has_its_file_in_a_traceback_and_a_breakpoint_says_what_to_do(cli):
    script = """
        from teambus import Agent, SwarmTeam
        from teambus.testing import ScriptedModel, call

        def divide():
            breakpoint()
            return 1 / 0

        SwarmTeam([Agent("a", model=ScriptedModel([call("divide"), "Done."]), tools=[divide])]).print_response("Go")
    """
    logged = cli.python(cli.write("sums.py", script), env={"PYTHONBREAKPOINT": None}).stderr
    assert re.search(r'sums\.py\\?", line 7', logged) and "ZeroDivisionError" in logged
    assert "processes=False" in logged and "sums.py:6" in logged


async def test_a_client_gets_an_output_of_its_type(client):
    @dataclass
    class Sum:
        total: int

    async with SwarmTeam([FunctionAgent("echo", str)], name="echo", processes=False):
        result = await client.run("echo", '{"total": 3}', output_type=Sum)
        again = await client.task(result.task_id).result(output_type=Sum)
        assert result.output == again.output == Sum(3)
        with pytest.raises(InvalidInput, match="is done, but its answer does not have that output_type"):
            await client.run("echo", "three", output_type=Sum)


def test_the_types_of_events_are_those_that_the_manual_lists():
    section = (ROOT / "docs/reference/protocol.md").read_text().partition("## Events")[2].partition("\n## ")[0]
    listed = {name for row in re.findall(r"^\| (`.*?) \|", section, re.M) for name in re.findall(r"`(\w+)`", row)}
    declared = re.search(r"EventType = Literal\[(.*?)\]", inspect.getsource(events), re.S)[1]
    assert set(re.findall(r'"(\w+)"', declared)) == listed - {"type"}
