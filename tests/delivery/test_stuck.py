"""A blocked event loop, /healthz, and a clock that is far off."""

import contextlib
import json
import urllib.error
import urllib.request

import pytest

from tests.support.commands import wait_until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer, free_port

BLOCKING = """
    import time
    from teambus import Agent, SwarmTeam, tool
    from teambus.testing import ScriptedModel, call

    @tool(timeout=float(__import__("os").environ.get("TIMEOUT", 2)))
    async def export_report() -> str:
        time.sleep(90)

    def reply(request):
        last = request.messages[-1]
        return call("export_report") if last.content == "export" else f"heard {last.content}"

    team = SwarmTeam([Agent("clerk", model=ScriptedModel(reply), tools=[export_report])], name="office")
"""


def health(port):
    with contextlib.suppress(urllib.error.URLError):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=10) as answer:
                return answer.status, answer.read().decode().strip()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode().strip()


async def test_a_tool_that_blocks_the_loop_is_named_and_its_worker_replaced(cli, client):
    up = cli.start("up", cli.write("app.py", BLOCKING))
    stuck = await client.submit("office", "export")
    up.wait_for("blocking the event loop")

    assert (await client.run("office", "hello", timeout=40)).content == "heard hello"
    assert [warning.code for warning in (await stuck.result()).warnings] == ["outcome_unknown"]
    [line] = [json.loads(line) for line in up.output.splitlines() if "loop is stuck" in line]
    assert line["tool"] == "export_report" and line["at"].endswith("app.py:8")


async def test_healthz_fails_while_the_loop_is_blocked(cli, client):
    app, port = cli.write("app.py", BLOCKING), free_port()
    cli.start("coordinator", app)
    cli.start("worker", app, "--agent", "clerk", "--health-port", port, env={"TIMEOUT": "300"})
    assert health(port) == (200, "ok")
    await client.submit("office", "export")
    wait_until(lambda: health(port) == (503, "the event loop is blocked"))


@pytest.mark.parametrize("command", [["up"], ["coordinator"], ["worker", "--agent", "orders"]])
def test_healthz_follows_the_bus(cli, tmp_path, command):
    with NatsServer(tmp_path / "nats") as server:
        port = free_port()
        cli.start(*command, APP, "--health-port", port, "--nats", server.url)
        assert health(port) == (200, "ok")
        refusal = cli(*command, APP, "--health-port", port, "--nats", server.url, status=2)
        assert "Choose another --health-port" in refusal.stderr
        server.kill()
        wait_until(lambda: health(port)[0] == 503)
        server.start()
        wait_until(lambda: health(port) == (200, "ok"))


@pytest.mark.parametrize(("seconds", "said"), [(600, "s ahead of the bus's"), (-600, "s behind the bus's")])
def test_a_clock_that_is_far_off_is_named_in_the_log_and_by_doctor(bus, cli, seconds, said):
    skewed = f"import time; now = time.time; time.time = lambda: now() + {seconds}; import teambus.__main__"
    cli.start_python("-c", skewed, "worker", APP, "--agent", "orders").wait_for(said)
    assert said in cli.python("-c", skewed, "doctor", status=3).stdout
    assert "ok       clock" in cli("doctor").stdout


@pytest.mark.parametrize("command", [("worker", APP, "--health-host"), ("web", "--host")], ids=["worker", "web"])
def test_an_empty_address_is_not_taken_for_every_interface(cli, command):
    assert "It is empty" in cli(*command, "", status=2).stderr
