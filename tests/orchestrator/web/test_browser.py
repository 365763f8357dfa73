import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import say, tab_to, visit
from tests.orchestrator.web.teams import ODD_NAME
from tests.support.commands import wait_until

pytestmark = pytest.mark.system

TEAMS = ("support", "echo", "newsroom")
HOSTILE = '<img src=x onerror=alert(1)><script>alert(2)</script>"><a href="javascript:alert(3)">&amp;</a>'


def test_a_chat_shows_its_transfers_live_and_its_answer_after_a_reload(page, site):
    hold = site.hold("order-1")
    visit(page, site)
    with page.expect_response(re.compile("session/events")):
        page.get_by_role("link", name="Chat with support").click()
    say(page, "Where is order 1?")
    expect(page.locator(".working")).to_have_text("orders is running order_status")
    expect(page.locator(".node.busy")).to_contain_text("orders")
    expect(page.locator(".edge.used")).to_have_text("1")
    hold.release()
    for _ in range(2):
        expect(page.locator(".answer .text")).to_have_text("Order 1 left the warehouse on Monday.")
        expect(page.locator(".steps .what")).to_have_text(
            ["triage transferred to orders", "orders ran order_status", "orders transferred to triage"]
        )
        page.reload()


def test_text_streams_and_a_retraction_takes_it_back(page, site):
    first, second = site.hold("x"), site.hold("x-again")
    visit(page, site, "chat", team="echo")
    say(page, "hello")
    expect(page.locator(".answer")).to_be_visible()
    say(page, "draft x")
    expect(page.locator(".draft .text")).to_have_text("A false start")
    first.release()
    expect(page.locator(".draft .text")).to_have_text("A better start")
    second.release()
    expect(page.locator(".answer .text")).to_have_text(["You said: hello", "You said: draft x"])
    expect(page.locator(".draft")).to_have_count(0)


def test_a_cancelled_task_leaves_the_chat_usable_and_a_failure_says_why(page, site):
    hold = site.hold("y")
    visit(page, site, "chat", team="echo")
    say(page, "draft y")
    hold.wait()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("This task was cancelled.")).to_be_visible()
    say(page, "note and fail")
    expect(page.locator(".thread .problem")).to_contain_text("out of credit")


def test_a_refund_is_asked_for_and_approved_by_keyboard_alone(page, site):
    visit(page, site)
    tab_to(page, page.get_by_role("link", name="Chat with support"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    page.keyboard.type("Please refund order 2\n")
    expect(page.locator(".approval pre")).to_contain_text('"amount": 20')
    tab_to(page, approve := page.get_by_role("button", name="Approve"), "Shift+Tab")
    expect(page.locator(".badge")).to_have_text("1")
    expect(approve).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".answer .text")).to_have_text("Refunded 20.00 for order 2.")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()


def test_a_denial_from_the_approvals_view_gives_the_model_its_reason(page, site):
    site.submit("support", "refund order 3", "denied")
    visit(page, site, "approvals")
    page.get_by_label("Reason").fill("It was delivered.")
    tab_to(page, page.get_by_role("button", name="Deny"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert site.result("denied")["content"].endswith("Reason: It was delivered.")


def test_a_killed_worker_shows_as_a_recovery_on_the_timeline(page, site):
    hold = site.hold("order-4")
    site.submit("support", "Where is order 4?", "killed")
    visit(page, site, "task", id="killed")
    expect(page.get_by_role("group", name="orders").locator(".bar.open")).to_be_visible()
    hold.wait()
    os.kill(site.pid_of("orders"), signal.SIGKILL)
    hold.release()
    expect(page.locator(".answer .text")).to_have_text("Order 4 left the warehouse on Monday.")
    expect(page.locator(".lane .who bdi")).to_have_text(["triage", "orders"])
    expect(page.get_by_role("group", name="orders").locator(".bar.lost")).to_be_visible()
    usage = site.result("killed")["usage"]
    figures = [
        *[re.compile("s$")] * 2,
        "4",
        "1",
        str(usage["input_tokens"]),
        str(usage["output_tokens"]),
        "Unknown",
        "1",
    ]
    expect(page.locator(".figures dd")).to_have_text(figures)
    page.get_by_role("button", name="Tool call: order_status").click()
    expect(page.locator(".step").nth(3)).to_contain_text("orders recovered from a crash")
    expect(page.locator("details[open]")).to_contain_text('"order_id": 4')
    wait_until(lambda: site.metric("recoveries_total", team="support", agent="orders") == 1)


def test_a_nested_team_shows_its_delegations_as_they_happen(page, site):
    visit(page, site)
    with page.expect_response(re.compile("team/events")):
        page.get_by_role("main").get_by_role("link", name=ODD_NAME, exact=True).click()
    expect(page.locator(".nested .node .name")).to_have_text(["leader", "papers", "news"])
    expect(page.locator(".node").last).to_have_text("<img src=x>1 replica")
    site.submit(ODD_NAME, "Write it up.", "nested")
    expect(page.locator(".edge.used")).to_have_count(3)
    expect(page.locator(".feed")).to_contain_text("research / leader delegated to research / papers")
    page.get_by_role("link", name="Write it up.").click()
    expect(page.locator(".answer .text")).to_have_text("Written.")
    expect(page.locator(".who bdi")).to_have_text(
        ["leader", "research / leader", "research / papers", "research / news"]
    )
    expect(page.get_by_role("group", name="leader", exact=True).locator(".bar.model")).to_have_count(2)
    with site.openai() as client:
        assert client.models.retrieve(ODD_NAME).id == ODD_NAME


def test_hostile_text_stays_text_in_every_view(page, site):
    message = f"note {HOSTILE}"
    site.submit("echo", message, HOSTILE, HOSTILE)
    visit(page, site, "tasks", q="onerror")
    page.get_by_role("link", name=message).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {HOSTILE}")
    expect(page.locator(".answer .text")).to_have_text(f"You said: {message}".replace("&amp;", "&"))  # Markdown.
    expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)
    page.get_by_role("link", name="Open session").click()
    expect(page.locator(".thread .request")).to_have_text(message)
    expect(page.locator("main img, main script, a[href^=javascript]")).to_have_count(0)


def test_tasks_are_paged_and_searched(page, site):
    for number in range(27):
        site.run("echo", f"paged {number:02}", f"paged-{number}", "paged")
    visit(page, site, "tasks", session="paged")
    rows = page.locator("td.main")
    expect(rows).to_have_count(25)
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_text(["paged 01", "paged 00"])
    page.reload()
    page.get_by_role("button", name="Newer").click()
    expect(rows).to_have_count(25)
    page.keyboard.type("/paged 13")
    expect(rows).to_have_text(["paged 13"])
    page.keyboard.type("!")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    visit(page, site, "sessions", q="paged")
    expect(rows).to_have_text(["paged 00"])


def test_a_scheduled_task_holds_up_no_chat_and_says_that_no_person_sent_it(page, site):
    visit(page, site, "chat", team="echo")
    say(page, "remind me")
    expect(page.get_by_text("Sent by an earlier task, not by a person")).to_be_visible()
    expect(page.get_by_text("Scheduled for")).to_be_visible()
    say(page, "hello")
    expect(page.locator(".answer .text")).to_have_text(["You said: remind me", "You said: hello"])
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("This task was cancelled.")).to_be_visible()


def test_a_session_begun_through_the_api_shows_its_past(page, site):
    said = [("user", "hi"), ("assistant", "hello"), ("user", "hi")]
    request = {"model": "echo", "messages": [{"role": role, "content": content} for role, content in said]}
    session = site.ask("/v1/chat/completions", request).headers["X-Teambus-Session"]
    visit(page, site, "chat", team="echo", session=session)
    expect(page.locator(".thread .text")).to_have_text(["hi", "hello", "hi", "You said: hi"])


def test_what_does_not_exist_is_explained(page, site):
    for view, params, said in (
        ("task", {"id": "nothing"}, "There is no task 'nothing'"),
        ("team", {"name": "nobody"}, "The bus knows no team nobody"),
        ("chat", {"team": "nobody"}, "The bus knows no team nobody"),
        ("constructor", {}, "There is no such page"),
    ):
        visit(page, site, view, **params)
        expect(page.locator(".notice")).to_contain_text(said)


def test_the_theme_button_stays_under_the_pointer_when_the_connection_changes(page, site):
    visit(page, site)
    expect(page.locator(".connection")).to_have_text("Live")
    places = page.evaluate(
        """() => ["Live", "Connecting", "Reconnecting"].map((state) => {
            document.querySelector(".connection").lastChild.data = state;
            const { x, y } = document.querySelector(".foot button").getBoundingClientRect();
            return [x, y];
        })"""
    )
    assert places == [places[0]] * 3


def test_the_theme_follows_the_system_until_one_is_chosen(page, site):
    page.emulate_media(color_scheme="dark")
    visit(page, site)
    expect(page.locator("#side")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Theme: auto").click()
    page.reload()
    expect(page.locator("#side")).to_have_css("background-color", "rgb(255, 255, 255)")
