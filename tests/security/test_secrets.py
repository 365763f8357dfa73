import stat

import anyio
import pytest

from teambus import RemoteAgent
from teambus.client.locate import read_address
from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.settings import Settings
from tests.support.commands import descendants, until
from tests.support.model_server import Calls, ModelServer, failure
from tests.support.nats_server import NatsServer

BUS_PASSWORD, MODEL_KEY, CODE_KEY, URL_PASSWORD = SECRETS = ("bus-s3cret", "sk-s3cret", "sk-own-s3cret", "url-s3cret")

APP = """
    import os
    from teambus import Agent, OpenAIChat, RemoteAgent, SwarmCenterTeam

    url = os.environ["OPENAI_BASE_URL"]
    expert = Agent("expert", model=[
        OpenAIChat("keyed", base_url=url, api_key="sk-own-s3cret"),
        OpenAIChat("behind-a-proxy", base_url=url.replace("://", "://ada:url-s3cret@")),
    ])
    team = SwarmCenterTeam(Agent("triage", model="plain"), [RemoteAgent("expert")], name="desk", after_worker="stay")
"""


def reply(body):
    """Servers do repeat the key that they refuse."""
    if body["model"] == "plain":
        return Calls(("transfer_to_expert", {}))
    if body["model"] == "keyed":
        return failure(401, f"Incorrect API key: {CODE_KEY}")
    return failure(401, f"Bad login: {URL_PASSWORD}") if "fail" in body["messages"][1]["content"] else "fine"


@pytest.mark.usefixtures("process_tree")
async def test_no_secret_reaches_a_log_an_error_the_bus_or_a_command_line(cli, tmp_path, monkeypatch):
    app, heard = cli.write("app.py", APP), []
    config = f'authorization {{ user: ada, password: "{BUS_PASSWORD}" }}'
    with NatsServer(tmp_path / "nats", config) as server, ModelServer(reply) as models:
        monkeypatch.setenv("NATS_URL", f"nats://ada:{BUS_PASSWORD}@127.0.0.1:{server.port}")
        monkeypatch.setenv("OPENAI_BASE_URL", models.url)
        monkeypatch.setenv("OPENAI_API_KEY", MODEL_KEY)
        monkeypatch.setenv("TEAMBUS_LOG", "debug")

        def use_the_team():
            up = cli.start("up", f"{app}:team", "--serve", f"{app}:expert")
            runs = [
                cli("submit", "desk", "hello"),
                cli("submit", "desk", "fail", status=1),
                cli("events", "desk", "--json"),
                cli("agents", "--json"),
                cli("doctor", f"{app}:expert", status=1),
            ]
            return up, runs

        bus = await Bus.open(Settings.from_environment(), "listener")

        async def hear(message):
            heard.append(message)

        async with bus.subscribed(">", hear):
            up, runs = await anyio.to_thread.run_sync(use_the_team)
            info = await RemoteAgent("expert").fetch_info()
            await until(lambda: sum(message.subject.endswith(".task_finished") for message in heard) == 2)
        await bus.close()
        commands = descendants(up.pid)

    sent = {headers["authorization"] for headers in models.headers}
    assert len(sent) == 3 and {f"Bearer {MODEL_KEY}", f"Bearer {CODE_KEY}"} < sent
    assert runs[0].stdout == "fine\n" and "401" in runs[1].stderr
    assert '"debug"' in up.output and len(commands) >= 3
    places = {
        "the log": up.output,
        "the commands' output": "".join(run.stdout + run.stderr for run in runs),
        "the bus": repr([(message.subject, message.headers, message.data) for message in heard]),
        "the store": repr([file.read_bytes() for file in (server.folder / "jetstream").rglob("*") if file.is_file()]),
        "command lines": repr(commands),
        "fetch_info": repr(info),
        "the settings": repr(bus.settings),
    }
    secrets = [*SECRETS, *(header.split()[1] for header in sent)]
    assert [(secret, place) for place, text in places.items() for secret in secrets if secret in text] == []


@pytest.mark.usefixtures("process_tree")
def test_only_its_owner_can_read_or_reach_the_private_bus(cli, tmp_path):
    script = "import os; os.umask(0); from teambus.cli.main import main; main()"
    up = cli.start_python("-c", script, "up", "tests.security.desk", ready="ready", env={"TEAMBUS_LOG": "debug"})
    assert cli("submit", "desk", "hello").stdout == "hello\n"

    folder = tmp_path / ".teambus"
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}
    assert any(path.suffix == ".blk" for path in modes)
    assert {path: oct(mode) for path, mode in modes.items() if mode & 0o077} == {}

    address = read_address(folder)
    assert address.token not in up.output + repr(descendants(up.pid))
    assert "it needs credentials" in cli("agents", "--nats", f"127.0.0.1:{address.port}", status=3).stderr
