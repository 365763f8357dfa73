"""The manual's order, with every process and the bus killed at each of its stages."""

import pytest

from teambus import Client, TaskCancelled, TaskFailed
from tests.examples.reader import blocks_of
from tests.orchestrator.workflows.people import waits_for
from tests.support.commands import ROOT, until
from tests.support.nats_server import NatsServer

pytestmark = pytest.mark.system

APP = """
import pathlib, time
import orders

post = orders.post

def post_and_stand_still(ctx, line):
    "The first attempt to charge raises. Each call then stands still, the first time that it has had its effect."
    verb = line.split()[0]
    if verb == "charge" and (pathlib.Path("declined").exists() or not pathlib.Path("tried").exists()):
        pathlib.Path("tried").touch()
        raise ConnectionError("The bank is busy.")
    post(ctx, line)
    if not pathlib.Path(verb).exists():
        pathlib.Path(verb).touch()
        time.sleep(600)

orders.post = post_and_stand_still
team = orders.orders
"""


class Shop:
    def __init__(self, cli, server):
        self.cli, self.server = cli, server
        cli.write("orders.py", blocks_of(ROOT / "docs/how-to/write-a-workflow.md")[0][1])
        self.up = cli.start("up", cli.write("app.py", APP))

    def kill_everything(self):
        self.up.kill()
        self.server.kill()
        self.server.start()

    async def crash_in(self, *stages):
        for stage in stages:
            await until((self.cli.folder / stage).exists)
            self.kill_everything()
            self.restart()

    def restart(self):
        self.up = self.cli.start("up", "app.py")

    def effects(self):
        """One for each idempotency key."""
        lines = dict.fromkeys((self.cli.folder / "ledger").read_text().splitlines())
        return [line.partition(" ")[2] for line in lines]


@pytest.fixture
async def shop(cli, tmp_path, monkeypatch, request):
    with NatsServer(tmp_path / "nats") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("TEAMBUS_LEASE", "2")
        for stage in getattr(request, "param", ()):  # The order does not stand still at these.
            (cli.folder / stage).touch()
        shop = Shop(cli, server)
        async with Client() as client:
            shop.task = await client.submit("orders", {"id": "A7", "euros": 30})
            yield shop


async def test_an_order_is_shipped(shop, cli):
    await shop.crash_in("reserve", "tried", "charge")
    await waits_for(shop.task, "signal")
    shop.kill_everything()
    for _ in range(2):
        cli("send", shop.task.task_id, "shipped", '"DHL"', "--key", "parcel-7")
    shop.restart()
    result = await shop.task.result()
    assert (result.content, result.warnings) == ("Shipped by DHL.", [])
    assert shop.effects() == ["reserve A7", "charge A7"]


async def test_a_cancelled_order_is_refunded_and_released(shop, cli):
    await shop.crash_in("reserve", "charge")
    await waits_for(shop.task, "signal")
    shop.kill_everything()
    await shop.task.cancel()
    shop.restart()
    await shop.crash_in("refund", "release")
    with pytest.raises(TaskCancelled) as raised:
        await shop.task.result()
    assert raised.value.result.warnings == []
    assert shop.effects() == ["reserve A7", "charge A7", "refund A7", "release hold-A7"]
    assert "'refund', 'release'" in cli("retry", shop.task.task_id, status=2).stderr


@pytest.mark.parametrize("shop", [("reserve", "refund", "release")], indirect=True)
async def test_an_order_that_is_cancelled_in_mid_charge_is_refunded(shop, cli):
    await until((cli.folder / "charge").exists)
    await shop.task.cancel()
    assert shop.effects() == ["reserve A7", "charge A7", "refund A7", "release hold-A7"]


async def test_an_order_that_cannot_be_charged_is_released(shop, cli):
    (cli.folder / "declined").touch()
    await shop.crash_in("reserve", "tried", "release")
    with pytest.raises(TaskFailed, match="The bank is busy"):
        await shop.task.result()
    assert shop.effects() == ["reserve A7", "release hold-A7"]
