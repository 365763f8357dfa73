import asyncio
import socket

import openai
import pytest

from teambus.web import server
from teambus.web.bodies import MAX_REQUEST_BYTES
from teambus.web.guard import Guard
from teambus.web.tokens import Tokens
from teambus_protocol.schema.errors import InvalidInput
from tests.orchestrator.web.site import Site

TEAMS = ()
TOKEN = "a-token-for-tests"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "example.test", "localhost.example.test"])
async def test_any_address_but_loopback_is_refused_without_a_token(host, monkeypatch):
    monkeypatch.setattr(server, "_listen", lambda *_: pytest.fail("It went on to listen."))
    with pytest.raises(InvalidInput, match="TEAMBUS_WEB_TOKEN"):
        await server.serve(
            host=host,
            port=0,
            tokens=Tokens({}),
            allowed_hosts=[],
            a2a_approvals=False,
            grace=1,
            url=None,
            stop=asyncio.Event(),
            ready=print,
        )


@pytest.mark.parametrize(("host", "token"), [("127.0.0.1", None), ("::1", None), ("localhost", None), ("::", TOKEN)])
def test_loopback_needs_no_token_and_a_token_allows_any_address(host, token):
    assert Guard(host, Tokens({"web": token} if token else {}), [])


@pytest.mark.parametrize(("token", "names"), [("two words", []), ("naïve", []), (None, ["https://a.test/"])])
def test_settings_that_could_never_match_are_refused(token, names):
    with pytest.raises(InvalidInput):
        Guard("127.0.0.1", Tokens({"web": token} if token else {}), names)


def test_a_port_in_use_is_wrong_input(bus, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use. Choose another with --port" in cli("web", "--port", taken.getsockname()[1], status=2).stderr


def test_it_listens_on_loopback_and_is_healthy_before_any_team_exists(site):
    assert site.url.startswith("http://127.0.0.1:")
    assert site.ask("/healthz").json == {"status": "ok"}
    assert site.ask("/v1/models").json["data"] == site.ask("/api/tasks").json["rows"] == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "a.test"}, 403),
        ({"Host": "127.0.0.1.a.test"}, 403),
        ({"Host": "a.test@localhost"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://a.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_host_and_origin_are_checked(site, headers, status):
    assert site.ask("/v1/models", headers=headers).status == status


def test_a_link_from_another_site_opens_the_page_under_a_strict_policy(site):
    answer = site.ask("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert answer.status == 200
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert "unsafe" not in answer.headers["Content-Security-Policy"]


def test_a_form_cannot_post(site):
    assert site.ask("/api/cancel", {"task_id": "t"}, headers={"Content-Type": "text/plain"}).status == 415


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(site):
    declared = site.ask("/v1/chat/completions", b"", headers={"Content-Length": MAX_REQUEST_BYTES + 1})
    chunked = site.ask("/v1/chat/completions", iter([b" " * MAX_REQUEST_BYTES, b"{}"]))
    assert (declared.status, chunked.status, chunked.json["error"]["code"]) == (413, 413, "body_too_large")


def test_unknown_paths_and_methods_get_errors_in_the_same_shape(site):
    assert site.ask("/static/../server.py").json["error"]["code"] == "not_found"
    assert site.ask("/v1/chat/completions").headers["Allow"] == "POST"


def test_a_token_guards_all_but_the_page_and_the_health_check(bus, cli):
    site = Site(cli, env={"TEAMBUS_WEB_TOKEN": TOKEN, "TEAMBUS_LOG": "debug"}, options=["--allow-host", "Teams.test"])
    for path in ("/v1/models", "/metrics", "/api/overview"):
        assert site.ask(path).status == 200
        for wrong in (None, "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer \xff"):
            assert site.ask(path, headers={"Authorization": wrong}, token=TOKEN).status == 401
    for path in ("/", "/static/app.js", "/healthz"):
        assert site.ask(path, headers={"Authorization": None}).status == 200
    with site.openai(api_key="wrong") as client, pytest.raises(openai.AuthenticationError):
        client.models.list()
    for headers, status in (
        ({"Host": "teams.test", "Origin": "https://teams.test"}, 200),
        ({"Origin": "https://teams.test"}, 200),
        ({"Host": "teams.test", "Origin": "https://teams.test:8443"}, 403),
    ):
        assert site.ask("/v1/models", headers=headers).status == status
    assert TOKEN not in site.server.output


def test_a_signal_ends_the_server_although_a_page_is_open(bus, cli):
    site = Site(cli)
    with site.open("/api/team/events", team="any") as connection:
        assert connection.getresponse().readline().startswith(b"data: ")
        site.server.terminate()
        assert site.server.wait() == 0
    assert "Traceback" not in site.server.output
