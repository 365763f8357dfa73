"""Requests that are too large are refused before they are decoded, and the server has a token unless told not to."""

import copy
import gzip
import json
import re
import stat

import pytest

TEAMS = ()
LAST = {"role": "user", "content": "hello"}


@pytest.mark.parametrize(
    ("earlier", "said"),
    [
        (lambda: [{"role": "user", "content": ""}] * 100_000, "over 200,000 strings"),
        (lambda: [{"role": "system", "content": "x" * 17 * 2**20}], "system and earlier messages"),
    ],
)
def test_a_past_that_is_too_large_is_refused(site, earlier, said):
    answer = site.ask("/v1/chat/completions", {"model": "any", "messages": [*earlier(), LAST]})
    assert answer.status == 413 and said in answer.text


def test_a_compressed_body_counts_by_what_it_holds(site):
    def status(padding):
        body = gzip.compress(json.dumps({"model": "absent", "messages": [LAST]}).encode() + b" " * padding, 1)
        return site.ask("/v1/chat/completions", body, headers={"Content-Encoding": "gzip"}).status

    assert (status(2**20), status(33 * 2**20)) == (404, 413)


def test_without_a_token_the_server_makes_one_that_lasts(site, cli, tmp_path):
    env, tokens = site.env | {"XDG_CACHE_HOME": str(tmp_path)}, []
    for _ in range(2):
        output = cli.start("web", "--port", 0, env=env, ready="for API clients").output
        port, token = re.search(r"Sign in at http://127.0.0.1:(\d+)/#token=(\w{48})\n", output).groups()
        tokens.append(token)
        caller = copy.copy(site)
        caller.port = int(port)
        assert caller.ask("/api/overview").status == 401
        assert caller.ask("/api/overview", headers={"Authorization": f"Bearer {token}"}).status == 200
    assert tokens[0] == tokens[1] and stat.S_IMODE((tmp_path / "teambus/web-token").stat().st_mode) == 0o600


def test_no_token_beside_a_token_is_refused(cli):
    assert "Leave one of them out" in cli("web", "--no-token", env={"TEAMBUS_WEB_TOKEN": "t"}, status=2).stderr
