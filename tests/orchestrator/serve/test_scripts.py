"""Plain scripts on a private bus: what they may look like, and that nothing outlives them."""

import os
import signal
from pathlib import Path

import pytest

from teambus import BusUnavailable
from teambus.coordinator import upkeep
from teambus.local import nats_binary
from teambus_protocol.storage.registry import Registry
from tests.support.commands import descendants, is_running, wait_until
from tests.support.nats_versions import version_of

SCRIPT = """
import asyncio, os, time
from teambus import Agent, SwarmCenterTeam
from teambus.testing import ScriptedModel, call

def make_tool(secret):
    def whoami() -> str:
        print("a tool's print")
        return f"{secret} {os.getpid()}"
    return whoami

def route(request):
    last = request.messages[-1]
    if last.role == "user":
        return call("transfer_to_a")
    return f"{request.messages[-3].content} {os.getpid()} {len(request.messages)}"

def work(request):
    return request.messages[-1].content if request.messages[-1].name == "whoami" else call("whoami")

worker = Agent("a", model=ScriptedModel(work), tools=[make_tool("closed-over")])
team = SwarmCenterTeam(Agent("triage", model=ScriptedModel(route)), [worker])
"""


def test_a_script_needs_no_guard_and_its_team_lasts_across_event_loops(cli):
    cli.write("worker.py", "raise SystemExit('a file of the user, which must not be imported')")
    tail = """
print(os.getpid())
print(asyncio.run(team.run("one", session_id="s")).content)
team.print_response("two", session_id="s")

async def inside_a_loop():
    team.print_response("three", stream=False, session_id="s")
asyncio.run(inside_a_loop())
"""
    done = cli.python(cli.write("script.py", SCRIPT + tail))
    own, *answers = [line.split() for line in done.stdout.splitlines() if line != "a tool's print"]
    assert [answer[3] for answer in answers] == ["8", "17", "26"]
    [(secret, worker, triage)] = {tuple(answer[:3]) for answer in answers}
    assert secret == "closed-over" and len({own[0], worker, triage}) == 3
    assert done.stdout.count("a tool's print") == 3
    assert done.stderr == "triage → a\na: whoami()\na → triage\n"
    assert not is_running(worker) and not is_running(triage)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.usefixtures("process_tree")
def test_nothing_outlives_a_script(cli, tmp_path, how):
    (scratch := tmp_path / "tmp").mkdir()
    tail = "asyncio.run(team.run('one'))\nprint('running', flush=True)\ntime.sleep(600)"
    script = cli.start_python(cli.write("script.py", SCRIPT + tail), ready="running", env={"TMPDIR": str(scratch)})
    children = descendants(script.pid)
    assert sum("nats-server" in command for command in children.values()) == 1 and any(scratch.iterdir())
    os.kill(next(pid for pid, command in children.items() if command.endswith("worker a")), signal.SIGSTOP)
    script.send_signal(how)
    script.wait()
    wait_until(lambda: not any(map(is_running, children)) and not any(scratch.iterdir()))


def test_data_is_kept_only_where_teambus_data_says(cli, tmp_path):
    tail = "print(asyncio.run(team.run('one', session_id='s')).content.split()[-1])"
    script = cli.write("script.py", SCRIPT.replace("[worker])", "[worker], name='kept')") + tail)
    lengths = [
        cli.python(script, env=env).stdout.split()[-1]
        for env in ({"TEAMBUS_DATA": "data"}, {"TEAMBUS_DATA": "data"}, {})
    ]
    assert lengths == ["8", "17", "8"] and not (tmp_path / ".teambus").exists()


def test_what_cannot_be_sent_to_a_process_is_named_with_the_way_out(cli):
    script = """
        import asyncio, threading
        from teambus import Agent
        from teambus.testing import ScriptedModel

        lock = threading.Lock()
        def guarded() -> str:
            return str(lock)

        asyncio.run(Agent("a", model=ScriptedModel([]), tools=[guarded]).run("hello"))
    """
    error = cli.python(cli.write("script.py", script), status=1).stderr
    assert "The tool 'guarded' of 'a' cannot be copied" in error and "processes=False" in error


async def test_an_unnamed_team_leaves_nothing_on_a_shared_bus(cli, client):
    cli.python(cli.write("script.py", SCRIPT + "asyncio.run(team.run('one'))"))
    store = await client._link.store()
    for stream in (store.names.sessions, store.names.inboxes, store.names.turns, store.names.registry):
        state = (await store.api(f"STREAM.INFO.{stream}")).state
        assert (state["messages"], state["consumer_count"]) == (0, 0), stream


async def test_what_a_killed_script_left_goes_once_its_queues_have_expired(cli, client, monkeypatch):
    tail = "asyncio.run(team.run('one'))\nprint('running', flush=True)\ntime.sleep(600)"
    cli.start_python(cli.write("script.py", SCRIPT + tail), ready="running").kill()
    store = await client._link.store()
    [roster] = await Registry(store).rosters()
    monkeypatch.setattr(upkeep, "PRIVATE_QUEUE_SECONDS", 0)
    await upkeep._forget_if_abandoned(store, roster)
    assert await Registry(store).rosters() == [roster]

    consumer = f"{store.names.inboxes}.{store.names.consumer(roster.defined.name)}"
    config = (await store.api(f"CONSUMER.INFO.{consumer}")).config
    assert config["inactive_threshold"] == 300 * 10**9
    await store.api(f"CONSUMER.DELETE.{consumer}")  # As the server would, in five minutes.
    await upkeep._forget_if_abandoned(store, roster)
    assert await Registry(store).rosters() == [] and await store.next(store.names.sessions, ">", 0) is None


@pytest.mark.system
def test_without_a_server_debian_gets_its_package_and_other_systems_their_install_command(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(nats_binary, "_SBIN", ())
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    if nats_binary._system() == "debian" and not Path("/usr/bin/nats-server").exists():
        assert version_of(nats_binary.nats_server()) >= (2, 9, 10) and "Unpacking" in capsys.readouterr().err
        assert list((tmp_path / "teambus").iterdir()) == [nats_binary.nats_server()]
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setattr(nats_binary, "_system", lambda: "darwin")
    with pytest.raises(BusUnavailable, match="brew install nats-server"):
        nats_binary.nats_server()


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_a_scripts_own_types_reach_its_processes(cli, header):
    script = f"""
        {header}
        import asyncio, dataclasses, datetime, enum
        from typing import Literal
        import msgspec, pydantic
        from teambus import Agent, SwarmTeam, ToolContext
        from teambus.testing import ScriptedModel, call

        class Size(enum.Enum):
            SMALL = "small"

        @dataclasses.dataclass
        class Box:
            size: Size

        class Parcel(msgspec.Struct, rename="camel"):
            outer_box: Box
            labels: list[str] = []

            def describe(self):
                return self.outer_box.size.name

        class Address(pydantic.BaseModel):
            city: str

        def send(parcel: Parcel, to: Address, on: datetime.date, how: Literal["air", "sea"], ctx: ToolContext) -> str:
            return f"{{parcel.describe()}} {{isinstance(parcel, Parcel)}} {{to.city}} {{on.year}} {{how}}"

        parcel = {{"outerBox": {{"size": "small"}}}}
        order = call("send", parcel=parcel, to={{"city": "Oslo"}}, on="2030-01-02", how="air")
        agent = Agent("a", tools=[send], model=ScriptedModel([order, msgspec.json.encode(parcel).decode()]))
        team = SwarmTeam([agent], output_type=Parcel)
        print(asyncio.run(team.run("Go", session_id="s")).output == Parcel(Box(Size.SMALL)))
        print(asyncio.run(team.session("s").history())[2].content)
    """
    assert cli.python(cli.write("script.py", script)).stdout == "True\nSMALL True Oslo 2030 air\n"
