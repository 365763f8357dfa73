from tests.deploy import roles, shop
from tests.support.commands import PATIENCE, wait_until


def test_sigterm_lets_the_tool_finish_and_hands_the_turn_to_the_next_worker(server, cli, tmp_path):
    def start(role, *arguments):
        return cli.start(role, shop.__name__, *arguments, env=roles.environment(role, server.url), ready=None)

    start("worker", "--agent", "triage")
    old = start("worker", "--agent", "clerk")
    start("coordinator").wait_for("ready")
    client = cli.start("submit", "shop", "buy", "--id", "t", env=roles.environment("client", server.url), ready=None)
    wait_until(lambda: shop.runs(tmp_path, "t"), "the tool")

    old.terminate()
    old.wait_for("stopping when the work in hand is done")
    (tmp_path / "t").touch()
    assert old.wait(PATIENCE) == 0
    new = start("worker", "--agent", "clerk")

    assert client.wait(PATIENCE) == 0
    assert client.output.splitlines()[-1] == "charged, shipped"
    assert shop.runs(tmp_path, "t") == [("charge", old.pid), ("ship", new.pid)]
