import socket
import threading

import pytest

from teambus import BusUnavailable, Client, InvalidInput
from tests.security import logins
from tests.security.logins import SECRET, WRONG, environment
from tests.support.commands import wait_until
from tests.support.nats_server import NatsServer, free_port

DESK = "tests.security.desk"
REFUSED = "it refused our credentials. Check NATS_TOKEN"


@pytest.fixture
def refusal(monkeypatch):
    """What a client with these settings is told."""

    async def connect(settings, error=BusUnavailable):
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(error) as caught:
            async with Client():
                pass
        return str(caught.value)

    return connect


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (logins.token, REFUSED),
        (logins.token_in_url, REFUSED),
        (logins.password, REFUSED),
        (logins.password_in_url, REFUSED),
        (logins.nkey, REFUSED),
        (logins.credentials_file, REFUSED),
        (logins.tls, "its certificate is not trusted (unable to get local issuer certificate). Set NATS_CA"),
        (logins.mutual_tls, "check NATS_CERT and NATS_KEY"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_team_runs_with_the_right_login_and_says_what_is_wrong_with_another(cli, tmp_path, kind, said):
    login = kind(tmp_path)
    with NatsServer(tmp_path / "nats", login.config) as server:
        ran = cli("run", DESK, "hello", env=environment(server, login.right))
        refused = cli("submit", "desk", "hello", env=environment(server, login.wrong), status=3)
    assert ran.stdout == "hello\n"
    [line] = refused.stderr.splitlines()
    assert said in line
    assert not [secret for secret in login.secrets if secret in ran.stderr + line]


@pytest.mark.parametrize(
    "command", [("run", DESK, "hello"), ("up", DESK), ("coordinator", DESK), ("worker", DESK, "--agent", "clerk")]
)
def test_a_serving_command_without_credentials_exits_and_does_not_retry(cli, tmp_path, command):
    with NatsServer(tmp_path / "nats", logins.token(tmp_path).config) as server:
        [line] = cli(*command, env={"NATS_URL": server.url}, status=3).stderr.splitlines()
    assert "it needs credentials. Set NATS_TOKEN" in line


@pytest.mark.parametrize("kind", [logins.password, logins.nkey, logins.credentials_file])
async def test_missing_credentials_are_asked_for(tmp_path, refusal, kind):
    with NatsServer(tmp_path / "nats", kind(tmp_path).config) as server:
        assert "it needs credentials. Set" in await refusal({"NATS_URL": server.url})


async def test_a_missing_client_certificate_is_asked_for(tmp_path, refusal):
    login = logins.mutual_tls(tmp_path)
    with NatsServer(tmp_path / "nats", login.config) as server:
        said = await refusal(environment(server, login.right | {"NATS_CERT": "", "NATS_KEY": ""}))
    assert "check NATS_CERT and NATS_KEY" in said


async def test_a_certificate_for_another_host_is_refused(tmp_path, refusal):
    login = logins.tls(tmp_path, host="elsewhere.example.org")
    with NatsServer(tmp_path / "nats", login.config) as server:
        assert "not valid for '127.0.0.1'" in await refusal(environment(server, login.right))


async def test_a_plain_address_still_checks_the_certificate_of_a_server_that_wants_tls(tmp_path, refusal):
    with NatsServer(tmp_path / "nats", logins.tls(tmp_path).config) as server:
        assert "Set NATS_CA" in await refusal({"NATS_URL": server.url})


@pytest.mark.parametrize("left_out", ["NATS_URL", "NATS_CA"])
def test_asking_for_tls_never_falls_back_to_plain_text(cli, tmp_path, left_out):
    settings = logins.tls(tmp_path).right | {"NATS_TOKEN": SECRET}
    del settings[left_out]
    with NatsServer(tmp_path / "nats", "trace: true\n" + logins.token(tmp_path).config) as server:
        [line] = cli("agents", env=environment(server, settings), status=3).stderr.splitlines()
    assert "it offers no TLS, so nothing was sent. Turn TLS on" in line
    assert "[CONNECT" not in (server.folder / "nats.log").read_text()


@pytest.mark.parametrize(
    ("kind", "replaced_by", "said"),
    [(logins.tls, "", "it offers no TLS"), (logins.token, f"authorization {{ token: {WRONG} }}", REFUSED)],
    ids=["tls", "token"],
)
def test_a_worker_says_why_it_cannot_reconnect_and_comes_back_when_it_can(cli, tmp_path, kind, replaced_by, said):
    login = kind(tmp_path)
    with NatsServer(tmp_path / "nats", login.config) as server:
        settings = environment(server, login.right)
        worker = cli.start("worker", f"{DESK}:shouter", env=settings)
        server.kill()
        server.configure(replaced_by)
        server.start()
        worker.wait_for(said)
        server.kill()
        server.configure(login.config)
        server.start()
        wait_until(lambda: cli.json("agents", env=settings), "the worker")
    assert worker.output.count(said) == 1


async def test_a_refusal_is_reported_though_another_server_is_down(tmp_path, refusal):
    with NatsServer(tmp_path / "nats", logins.token(tmp_path).config) as server:
        assert REFUSED in await refusal({"NATS_URL": f"{server.url},127.0.0.1:{free_port()}", "NATS_TOKEN": WRONG})


async def test_credentials_in_the_url_come_before_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("NATS_USER", "ada")
    monkeypatch.setenv("NATS_PASSWORD", WRONG)
    with NatsServer(tmp_path / "nats", logins.token(tmp_path).config) as server:
        async with Client(f"nats://{SECRET}@127.0.0.1:{server.port}") as client:
            assert await client.agents() == []


async def test_a_server_that_hangs_up_after_its_greeting_is_not_taken_for_connected(refusal):
    def greet():
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            connection.sendall(b'INFO {"version": "2.10.0"}\r\n')
            lines.readline(), lines.readline()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        assert "correct NATS_URL" in await refusal({"NATS_URL": f"127.0.0.1:{listener.getsockname()[1]}"})


@pytest.mark.parametrize("variable", ["NATS_NKEY", "NATS_CREDS", "NATS_CA", "NATS_CERT", "NATS_KEY"])
@pytest.mark.parametrize("in_a_file", [True, False])
async def test_an_unusable_file_is_named_by_its_variable_and_never_shown(tmp_path, refusal, variable, in_a_file):
    (tmp_path / "file").write_text(SECRET)
    value = str(tmp_path / "file") if in_a_file else SECRET
    said = await refusal({"NATS_URL": f"127.0.0.1:{free_port()}", variable: value}, InvalidInput)
    assert variable in said
    assert SECRET not in said


@pytest.mark.parametrize("mark", "/,#? ")
@pytest.mark.parametrize("begins_like_a_port", [True, False])
async def test_no_part_of_a_password_that_breaks_its_url_is_shown(refusal, mark, begins_like_a_port):
    port = free_port()
    password = f"{port if begins_like_a_port else 'horse'}{mark}horse"
    said = await refusal({"NATS_URL": f"nats://127.0.0.1:{password}@127.0.0.1:{port}"}, InvalidInput)
    assert "Percent-encode" in said
    assert "horse" not in said
