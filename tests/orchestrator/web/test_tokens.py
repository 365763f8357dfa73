"""The narrower tokens."""

import json

import pytest

from tests.orchestrator.web.site import Site

CALLER, METRICS = {"Authorization": "Bearer caller"}, {"Authorization": "Bearer metrics"}
TOKENS = {"TEAMBUS_WEB_TOKEN": "web", "TEAMBUS_CALLER_TOKEN": "caller", "TEAMBUS_METRICS_TOKEN": "metrics"}


def a2a(site, method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return site.ask("/a2a/echo", request, headers=CALLER | {"A2A-Version": "1.0"}).json


def mcp(site, **arguments):
    headers = CALLER | {"Accept": "application/json, text/event-stream"}
    about = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    opened = site.ask("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about}, headers=headers)
    headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
    site.ask("/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "ask", "arguments": arguments}}
    return json.loads(site.ask("/mcp", call, headers=headers).text.rpartition("data: ")[2])["result"]


def test_each_token_opens_only_its_routes_and_a_caller_reaches_no_users_session(bus, cli):
    site = Site(cli, "echo", env=TOKENS)
    paths = "/v1/models", "/a2a/echo/.well-known/agent-card.json", "/metrics", "/api/overview", "/v1x"
    assert [site.ask(path, headers=CALLER).status for path in paths] == [200, 200, 403, 403, 403]
    assert [site.ask(path, headers=METRICS).status for path in paths] == [403, 403, 200, 403, 403]

    cli("submit", "echo", "her secret", "--session", "hers", "--id", "t", "--user", "ann")
    chat = {"model": "echo", "messages": [{"role": "user", "content": "hello"}]}
    for session, status in (("open", 200), ("hers", 404)):
        assert site.ask("/v1/chat/completions", chat, headers=CALLER | {"X-Teambus-Session": session}).status == status
    assert [task["contextId"] for task in a2a(site, "ListTasks")["result"]["tasks"]] == ["open"]
    message = {"messageId": "m", "role": "ROLE_USER", "contextId": "hers", "parts": [{"text": "hello"}]}
    assert "error" in a2a(site, "GetTask", id="t") and "error" in a2a(site, "SendMessage", message=message)
    assert site.ask("/a2a/echo/attachment", headers=CALLER, id="t").status == 404
    assert not mcp(site, message="hello", session_id="open").get("isError")
    assert mcp(site, task_id="t")["isError"] and mcp(site, message="hello", session_id="hers")["isError"]
    assert len(cli("tasks", "--user", "ann", "--json").stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("env", "options", "told"),
    [
        ({"TEAMBUS_CALLER_TOKEN": ""}, [], "is empty"),
        ({"TEAMBUS_METRICS_TOKEN": "m"}, ["--no-token"], "lets in anyone"),
        ({"TEAMBUS_WEB_TOKEN": "same", "TEAMBUS_METRICS_TOKEN": "same"}, [], "the same as"),
    ],
)
def test_a_token_that_would_narrow_nothing_is_refused(bus, cli, env, options, told):
    assert told in cli("web", "--port", "0", *options, env=env, status=2).stderr
