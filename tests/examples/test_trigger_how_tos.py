"""The how-tos on triggers, with every process and the server killed at the worst moments that a test can pick."""

import asyncio
import contextlib
import json
import os
import signal
from collections import Counter

import nats
import pytest

from teambus import Client
from tests.examples.reader import blocks_of
from tests.support.commands import ROOT, descendants, until
from tests.support.model_server import ModelServer
from tests.support.nats_server import NatsServer

pytestmark = pytest.mark.system


class Site:
    """A server, a model that can be held, and `teambus up` with two replicas."""

    def __init__(self, cli, server):
        self.cli, self.server, self.asked, self.holds = cli, server, [], False

    async def reply(self, request):
        self.asked.append(request["messages"][-1]["content"])
        while self.holds:
            await asyncio.sleep(0.01)
        return "Here you are."

    def write(self, page, old="", new=""):
        code = blocks_of(ROOT / f"docs/how-to/{page}.md")[0][1]
        assert old in code
        self.cli.write("app.py", code.replace(old, new))

    async def start(self):
        self.up = await asyncio.to_thread(self.cli.start, "up", "app.py", "--replicas", 2, ready="is ready on")

    def kill_all(self):
        for pid in (self.up.pid, *descendants(self.up.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.server.kill()
        self.server.start()

    async def events(self, team, type):
        async with Client() as client:
            return [event async for event in client.events(team) if event.type == type]


@pytest.fixture
def site(cli, process_tree, tmp_path, monkeypatch):
    with NatsServer(tmp_path / "nats") as server, ModelServer((site := Site(cli, server)).reply) as model:
        settings = {"NATS_URL": server.url, "ORDERS_URL": server.url, "TEAMBUS_LEASE": "2"}
        for name, value in (settings | {"TEAMBUS_MODEL": "m", "OPENAI_BASE_URL": model.url}).items():
            monkeypatch.setenv(name, value)
        yield site


async def test_the_nightly_report_is_written_once_for_each_tick(site):
    site.write("run-a-nightly-report", "30 2 * * *", "*/2 * * * * *")
    site.holds = True
    await site.start()
    await until(lambda: site.asked)
    [interrupted] = await site.events("reports", "task_started")
    site.kill_all()
    site.holds = False
    await site.start()
    await until(lambda: len([*site.cli.folder.glob("reports.*.txt")]) >= 3)
    site.kill_all()
    finished = Counter(event.task_id for event in await site.events("reports", "task_finished"))
    await site.start()
    reports = [site.cli.folder / f"{task_id}.txt" for task_id in finished]
    await until(lambda: all(path.exists() and path.read_text() == "Here you are." for path in reports))
    started = Counter(event.task_id for event in await site.events("reports", "task_started"))
    assert interrupted.task_id in finished and {*finished.values(), *started.values()} == {1}


async def test_the_follow_up_comes_once(site):
    """The tool is killed after it has submitted, and then everything again while the follow-up is scheduled."""
    site.write("follow-up-later", "days=3", "days=8 / 86400")
    app, held = site.cli.folder / "app.py", site.cli.folder / "held"
    stall = '    while not Path("held").exists():\n        Path("held").touch()\n        await asyncio.sleep(3600)\n'
    code = app.read_text().replace('    return "It is scheduled."', f'{stall}    return "It is scheduled."')
    app.write_text(f"import asyncio\nfrom pathlib import Path\n{code}")
    await site.start()
    site.cli("submit", "clinic", "My tooth hurts.", "--session", "s", "--user", "ann", "--id", "first", "--detach")
    await until(held.exists)
    site.kill_all()
    await site.start()
    assert site.cli("result", "first", "--wait").stdout == "I will check on you.\n"
    site.kill_all()
    await site.start()
    [_, follow_up] = await site.events("clinic", "task_accepted")
    assert site.cli("result", follow_up.task_id, "--wait").stdout == "How is the tooth?\n"
    [_, started] = await site.events("clinic", "task_started")
    assert started.at >= follow_up.start_at and (started.session_id, started.user_id) == ("s", "ann")


async def test_each_delayed_order_gets_one_task_and_its_result_is_published(site):
    async def publish(ids):
        async with await nats.connect(site.server.url) as bus:
            for id in ids:
                await bus.jetstream().publish("orders.delayed", json.dumps({"id": id, "days": id % 10}).encode())

    async def handled():
        async with await nats.connect(site.server.url) as bus:
            info = await bus.jetstream().stream_info("ORDERS", "orders.handled")
            return (info.state.subjects or {}).get("orders.handled", 0) >= len(wanted)

    wanted = [f"order-{id}" for id in range(150) if id % 10 >= 2]
    site.write("react-to-a-stream")
    site.cli.python(site.cli.write("create.py", blocks_of(ROOT / "docs/how-to/react-to-a-stream.md")[2][1]))
    await site.start()
    await publish(range(100))
    await until(lambda: len(site.asked) > 10)
    site.kill_all()
    await publish(range(100, 150))
    await site.start()
    await until(lambda: len(site.asked) > 80)
    site.kill_all()
    await site.start()
    await until(handled)
    assert [event.session_id for event in sorted(await site.events("delays", "task_accepted"), key=_place)] == wanted
    async with await nats.connect(site.server.url) as bus:
        results = await (await bus.jetstream().pull_subscribe("orders.handled")).fetch(len(wanted))
    assert {json.loads(result.data)["session_id"] for result in results} == set(wanted)


def _place(event):
    return int(event.task_id.split(".")[2])
