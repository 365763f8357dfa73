"""The page when a request, a worker, a model or the whole team fails."""

import itertools
import os
import re
import signal
import threading
import time

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import say, visit
from tests.orchestrator.web.site import Site
from tests.orchestrator.web.troubled_teams import LONG_ANSWER
from tests.support.commands import wait_until
from tests.support.model_server import ModelServer, failure

pytestmark = pytest.mark.system

WHOLE_ANSWER = LONG_ANSWER.replace("*", "")


def fail_one_request(page, number):
    """Returns a list that gets that request's address. If it is a write, every other one is stored all the same."""
    count, failed = itertools.count(1), []

    def handle(route):
        if next(count) != number:
            return route.continue_()
        failed.append(route.request.url)
        if route.request.method == "POST" and number % 2:
            route.fetch()
        return route.abort()

    page.route("**/api/**", handle)
    return failed


def ask_for_a_refund(page):
    """Does as a person would: presses a button again if the page says that it did not get through."""
    say(page, "refund")
    finished = page.locator(".answer em")
    retry = page.locator(".unsent").get_by_role("button", name="Retry")
    approve = page.locator(".approval:not(.decided) .primary:not([aria-disabled])")
    while True:
        expect(finished.or_(retry).or_(approve).first).to_be_visible()
        if finished.count():
            return
        retry.or_(approve).evaluate_all("buttons => buttons[0]?.click()")


@pytest.mark.timeout(600)
def test_whichever_request_fails_the_task_runs_once_and_is_shown_whole(page, bus, cli):
    site, kinds = Site(cli, "shop"), set()
    for number in itertools.count(1):
        page.goto("about:blank")
        page.unroute_all(behavior="ignoreErrors")
        failed = fail_one_request(page, number)
        visit(page, site, "chat", team="shop", session=f"s{number}")
        ask_for_a_refund(page)
        if not failed:
            break
        kinds.add(re.search(r"api/([\w/]+)", failed[0])[1])
        expect(page.locator(".answer .markdown")).to_have_text(WHOLE_ANSWER)
        expect(page.locator(".verdict")).to_have_text("Approved.")
        expect(page.locator(".request")).to_have_text(["refund"])
        expect(page.locator("main :is(.problem, .unparsed, .draft, .held), #banner p")).to_have_count(0)
    assert kinds >= {"overview", "session/events", "tasks"}
    assert [row["status"] for row in cli.json("tasks", "--limit", 100)] == ["done"] * number


@pytest.mark.parametrize("path", ["decide", "markdown"])
def test_a_request_that_fails_late_in_a_task_is_made_good(page, bus, cli, path):
    site, hold = (site := Site(cli, "shop")), site.hold("middle")
    visit(page, site, "chat", team="shop")
    say(page, "refund")
    if path == "decide":
        page.route("**/api/decide", lambda route: route.abort(), times=1)
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".approval .problem")).to_contain_text("It is back, and it is safe to try again.")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".draft strong")).to_have_text("First")
    if path == "markdown":
        page.route("**/api/markdown", lambda route: route.abort())
    hold.release()
    expect(page.locator(".answer")).to_contain_text("the end")  # All of it, even while it cannot be parsed.
    page.unroute_all()
    expect(page.locator(".answer .markdown")).to_have_text(WHOLE_ANSWER)


def test_a_stream_that_breaks_at_any_event_goes_on_with_none_lost_or_twice(page, bus, cli):
    site = Site(cli, "shop")
    site.submit("shop", "refund", "t")
    cli("approve", wait_until(lambda: cli.json("approvals"))[0]["id"])
    site.result("t")

    def one_and_a_half_events(route):
        lines = route.fetch().text().split("\n\n")
        first = next((n for n, line in enumerate(lines) if '"cursor"' in line), None)
        body = "\n\n".join(lines) if first is None else "\n\n".join([*lines[: first + 1], lines[first + 1][:20]])
        route.fulfill(body=body, content_type="text/event-stream")

    page.route("**/api/task/events?*", one_and_a_half_events)
    visit(page, site, "task", id="t")
    # The page pauses for a second before each new connection.
    expect(page.locator(".answer .markdown")).to_have_text(WHOLE_ANSWER, timeout=90_000)
    expect(page.locator(".step .what")).to_have_text(
        ["clerk asked scripted", "clerk asked to run refund: approved", "clerk ran refund", "clerk asked scripted"]
    )


def test_a_denial_and_a_refused_answer_given_while_the_team_is_down_end_as_they_should(page, bus, cli):
    site, tabs = Site(cli, "shop"), {}
    site.submit("shop", "ask", "asked")
    wait_until(lambda: cli.json("questions"))
    for name, view, session in ("list", "questions", ""), ("chat", "chat", "asked"), ("denial", "chat", "hurried"):
        tabs[name] = page.context.new_page()
        visit(tabs[name], site, view, team="shop", session=session)
    site.submit("shop", "hurry", "hurried")
    tabs["denial"].get_by_label("Reason").fill("Too dear")
    site.teams["shop"].terminate(), site.teams["shop"].wait()
    tabs["denial"].get_by_role("button", name="Deny").click()
    expect(tabs["denial"].locator(".verdict")).to_have_text("Denied: Too dear")
    tabs["list"].get_by_label("Your answer").fill("The forbidden one")
    tabs["list"].keyboard.press("Enter")
    for name in "list", "chat":
        expect(tabs[name].locator(".verdict")).to_have_text("Answered: The forbidden one")
    [approval] = cli.json("approvals")
    wait_until(lambda: time.time() > approval["expires_at"])

    cli.start("up", "tests.orchestrator.web.teams:shop")
    expect(tabs["denial"].locator(".answer")).to_be_visible()
    tabs["denial"].reload()
    expect(tabs["denial"].locator(".verdict")).to_have_text("Denied: Too dear")
    for name in "list", "chat":
        expect(tabs[name].locator(".approval .problem")).to_contain_text("Your answer was not taken. The team's policy")
        expect(tabs[name].locator(".verdict")).to_have_count(0)
    tabs["list"].reload()
    expect(tabs["list"].get_by_label("Your answer")).to_have_value("The forbidden one")
    tabs["list"].get_by_label("Your answer").fill("1")
    tabs["list"].keyboard.press("Enter")
    expect(tabs["chat"].locator(".verdict")).to_have_text("Answered: 1")


def test_a_signal_that_is_stored_while_the_team_is_down_stays_sent(page, bus, cli):
    site = Site(cli, "trip")
    site.submit("trip", "Rome", "t")
    cli("answer", wait_until(lambda: cli.json("questions"))[0]["id"], "yes")
    visit(page, site, "task", id="t")
    page.get_by_label("The signal's value").fill("100")
    site.teams["trip"].terminate(), site.teams["trip"].wait()
    page.get_by_role("button", name="Send signal").click()
    for _ in "live", "after a reload":
        expect(page.locator(".verdict").last).to_have_text("Sent.")
        expect(page.locator(".about .pill")).to_have_text("Held up")
        page.reload()
    cli.start("up", "tests.orchestrator.web.teams:trip")
    expect(page.locator(".answer .text")).to_have_text("Paid 100.")


def test_a_task_whose_worker_is_dead_is_not_said_to_be_running(page, bus, cli):
    site = Site(cli, "shop")
    hold = site.hold("dead")
    site.submit("shop", "ship dead", "t")
    hold.wait()
    worker = site.pid_of("clerk")
    os.kill(site.teams["shop"].pid, signal.SIGSTOP)  # Or it would start another.
    try:
        os.kill(worker, signal.SIGKILL)
        for view, pill in ("task", ".about .pill"), ("tasks", "td .pill"):
            visit(page, site, view, id="t")
            expect(page.locator(pill)).to_have_text("Held up")
            expect(page.locator("main")).to_contain_text("Waiting for clerk, which no worker serves")
    finally:
        os.kill(site.teams["shop"].pid, signal.SIGCONT)


def test_a_model_that_failed_is_marked_and_says_when_it_was_last_tried(page, bus, cli):
    is_back = threading.Event()

    def reply(request):
        return "Hello." if request["model"] == "alive" or is_back.is_set() else failure(404, "No model for Mrs Ito")

    with ModelServer(reply) as server:
        site = Site(cli, "spare", env={"MODEL_URL": server.url})
        assert site.run("spare", "Hi", "first", "s")["content"] == "Hello."
        page.clock.install()
        visit(page, site, "team", name="spare")
        models = page.get_by_role("region", name="Agents").locator("td p")
        expect(models).to_have_text(["dead failing HTTP 404", "alive"])
        expect(page.locator(".about .pill")).to_have_text("A model is failing")
        page.clock.set_system_time(time.time() + 200)
        expect(models.first).to_contain_text("failed when last tried, 3 min ago")
        is_back.set()
        site.run("spare", "Hi", "second", "s")
        expect(page.locator(".about .pill")).to_have_text("Up")


def test_a_members_refused_call_opens_to_its_request_with_schemas_and_parameters(page, bus, cli):
    with ModelServer(lambda _: failure(400, "Bad schema")) as server:
        site = Site(cli, "led", env={"MODEL_URL": server.url})
        assert site.run("led", "Go", "t", "s")["content"] == "I did without."
        visit(page, site, "task", id="t")
        page.get_by_text("picky asked its model, and got no reply").click()
        for part in "Bad schema", '"required": [ "name" ]', '"temperature": 0.25', '"api_key": "(not recorded)"':
            expect(page.locator("details[open]")).to_contain_text(part)
