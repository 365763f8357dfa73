"""The manual's FastAPI app, in a browser, and killed in the middle of an answer."""

import pytest
from playwright.sync_api import expect

from tests.examples.reader import blocks_of
from tests.orchestrator.web.browsing import say
from tests.support.commands import ROOT
from tests.support.nats_server import free_port

pytestmark = pytest.mark.system

TEAM = """
from teambus import Agent, SwarmTeam
from tests.delivery.test_late_watchers import PIECES, PausingModel

team = SwarmTeam([Agent("clerk", model=PausingModel(PIECES))], name="support")
"""


def test_a_browser_reads_the_whole_answer_although_the_app_was_killed(page, bus, cli, ledger):
    (_, app), (_, html) = blocks_of(ROOT / "docs/how-to/serve-a-web-app.md")
    cli.write("app.py", app), cli.write("index.html", html)
    cli.start("up", cli.write("support.py", TEAM))
    port, said, draft = free_port(), page.locator("#said li"), page.locator("#draft")

    def start_app():
        return cli.start_python("-m", "uvicorn", "app:app", "--host", "127.0.0.1", "--port", port, ready="running on")

    server = start_app()
    page.goto(f"http://127.0.0.1:{port}/")
    say(page, "Refund <b>it</b>")
    expect(draft).to_have_text("We will NOT")
    server.kill()
    ledger.release("0")
    ledger.wait_for("wrote", "1")
    start_app()
    expect(draft).to_have_text("We will NOT refund your order")
    ledger.release("1"), ledger.release("2")
    whole = ["Refund <b>it</b>", "We will NOT refund your order today."]
    expect(said).to_have_text(whole)
    expect(draft).to_be_empty()
    page.reload()
    expect(said).to_have_text(whole)

    events = f"http://127.0.0.1:{port}/chats/{page.evaluate('localStorage.chat')}/events"
    assert "event: reload" in page.request.get(events, headers={"Last-Event-ID": "99999.1"}).text()
