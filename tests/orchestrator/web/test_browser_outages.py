import re
import threading

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import say, visit
from tests.orchestrator.web.site import Site
from tests.support.model_server import ModelServer, Slow, failure
from tests.support.nats_server import NatsServer

pytestmark = pytest.mark.system


def chat_until_held(page, site):
    hold = site.hold("z")
    page.goto(f"{site.url}/#/chat?team=echo&session=s")
    for message, shown in (("before", ".answer"), ("draft z", ".draft")):
        page.get_by_label("Message", exact=True).fill(message)
        page.keyboard.press("Enter")
        expect(page.locator(shown)).to_be_visible()
    return hold


def test_the_page_catches_up_after_the_web_server_was_killed(page, bus, cli):
    site = Site(cli, "echo")
    hold = chat_until_held(page, site)
    site.server.kill()
    expect(page.locator("#banner")).to_contain_text("The web server cannot be reached")
    page.keyboard.type("unsent\n")
    expect(page.locator(".unsent .problem")).to_be_visible()
    hold.release()
    cli("submit", "echo", "meanwhile", "--session", "s")

    # The message gets through before the page has heard what it missed.
    page.route("**/api/session/events?*", lambda route: route.abort())
    site.start_server()
    expect(page.locator("#banner")).to_be_empty()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".unsent")).to_have_count(0)
    expect(page.locator(".thread .text").last).to_have_text("unsent")
    page.unroute_all()
    said = ["before", "draft z", "meanwhile", "unsent"]
    expect(page.locator(".thread .text")).to_have_text([text for each in said for text in (each, f"You said: {each}")])


def test_the_page_catches_up_after_the_bus_was_killed(page, cli, tmp_path):
    with NatsServer(tmp_path / "nats") as nats:
        site = Site(cli, "echo", env={"NATS_URL": nats.url, "TEAMBUS_LEASE": "2"})
        hold = chat_until_held(page, site)
        expect(page.locator(".node")).to_be_visible()  # The graph waits for a roll call, and so can be last.
        nats.kill()
        expect(page.locator("#banner")).to_contain_text("has lost the bus")
        expect(page.locator(".node .facts")).to_have_text("not known")
        assert (site.ask("/healthz").status, site.metric("bus_up"), site.metric("queue_depth")) == (503, 0, None)
        hold.release()

        nats.start()
        expect(page.locator(".answer .text")).to_have_text(["You said: before", "You said: draft z"])
        expect(page.locator("#banner")).to_be_empty()
        assert site.ask("/healthz").status == 200


def test_the_page_asks_for_the_token_and_keeps_it_out_of_addresses(page, bus, cli):
    site, asked = Site(cli, env={"TEAMBUS_WEB_TOKEN": "open-sesame"}), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(site.url)
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("The server refused that token.")).to_be_visible()
    page.get_by_label("Token", exact=True).fill("A whole page of “text”. " * 2000)
    page.keyboard.press("Enter")
    expect(page.get_by_text("That is not a token.")).to_be_visible()
    page.keyboard.type("open-sesame \n")
    expect(page.get_by_text("No teams yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No teams yet")).to_be_visible()
    assert not any("sesame" in url for url in [*asked, page.url])


def test_the_printed_link_signs_in_and_leaves_the_address(page, bus, cli, tmp_path):
    server = cli.start("web", "--port", 0, env={"XDG_CACHE_HOME": str(tmp_path)}, ready="for API clients")
    page.goto(server.output.split("Sign in at ")[1].split()[0])
    expect(page.get_by_text("No teams yet")).to_be_visible()
    assert "token" not in page.url


def test_nothing_is_said_to_be_approved_until_it_is_stored(page, bus, cli):
    site = Site(cli, "bank")
    site.submit("bank", "pay rent", "t")
    visit(page, site, "approvals")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_visible()
    site.server.kill()
    approve.click()
    expect(page.locator(".approval .problem")).to_contain_text("cannot be reached")
    expect(page.locator("#spoken")).to_be_empty()
    site.start_server()
    approve.click()
    expect(page.locator("#spoken")).to_have_text("Approved.")
    assert site.result("t")["status"] == "done"


def test_what_is_stored_while_the_team_is_down_stays_visible_and_can_be_cancelled(page, bus, cli):
    site = Site(cli, "bank")
    visit(page, site, "chat", team="bank", session="s")
    say(page, "pay rent")
    expect(page.get_by_role("button", name="Deny")).to_be_visible()
    site.teams["bank"].terminate(), site.teams["bank"].wait()
    page.get_by_role("button", name="Deny").click()
    say(page, "say first")
    expect(page.locator(".unsent")).to_have_count(0)
    page.reload()
    expect(page.locator(".request")).to_have_text(["pay rent", "say first"])
    expect(page.locator(".verdict")).to_have_text("Denied.")
    expect(page.locator(".held").first).to_contain_text("Waiting for a coordinator")
    page.get_by_role("button", name="Cancel").nth(1).click()
    expect(page.locator("#spoken")).to_have_text("The cancellation is stored.")
    say(page, "say second")
    expect(page.locator(".unsent")).to_have_count(0)
    page.reload()
    expect(page.locator(".request")).to_have_text(["pay rent", "say first", "say second"])
    expect(page.locator(".cancel")).to_have_text(["Cancel", "Cancelling…", "Cancel"])

    page.get_by_role("link", name="Details").last.click()
    expect(page.locator(".request")).to_have_text("say second")
    expect(page.locator(".figures dd").first).to_have_text(re.compile(r"^([3-9]|\d\d)\.\d s"))
    cli.start("up", "tests.orchestrator.web.teams:bank")
    expect(page.locator(".answer .text")).to_have_text("second")
    page.reload()
    expect(page.locator(".figures dd").first).to_have_text(re.compile(r"^([3-9]|\d\d)\.\d s|min"))
    # The message that was cancelled had joined the first task by then.
    assert [row["status"] for row in cli.json("tasks")] == ["done", "cancelled"]


def test_on_a_connection_that_hangs_each_message_waits_in_its_own_bubble(page, bus, cli):
    site, hanging = Site(cli, "echo"), []
    visit(page, site, "chat", team="echo", session="s")
    page.route("**/api/tasks", lambda route: hanging.append(route))
    for message in ("one", "two"):
        say(page, message)
    page.keyboard.type("a draft")
    page.get_by_role("link", name="Teams").click()
    page.go_back()
    expect(page.locator(".unsent")).to_have_text(["oneSending…", "twoSending…"])
    hanging[0].fetch()  # The first is stored, and its reply never comes.
    page.reload()
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator(".unsent .request")).to_have_text(["two"])
    page.get_by_role("button", name="Retry").dblclick()
    expect(page.locator(".answer .text")).to_have_text(["You said: one", "You said: two"])
    expect(page.get_by_label("Message", exact=True)).to_have_value("a draft")
    assert len(cli.json("tasks")) == 2


def test_a_list_is_kept_current_or_marked_as_stale(page, cli, tmp_path):
    with NatsServer(tmp_path / "nats") as nats:
        site = Site(cli, "bank", env={"NATS_URL": nats.url})
        first, _ = site.hold("a"), site.hold("b")
        for name in "ab":
            site.submit("bank", f"charge {name}", name)
        visit(page, site, "tasks", q="charge")
        expect(page.locator("td .pill")).to_have_text(["Running", "Running"])
        first.release()
        expect(page.locator("td .pill")).to_have_text(["Running", "Done"])
        nats.kill()
        expect(page.locator("td .pill")).to_have_text(["Running (stale)", "Done"])
        page.get_by_role("link", name="Teams").click()
        expect(page.locator(".tile .pill")).to_have_text("Not known")


def test_markdown_streams_from_a_model_over_http_and_its_outage_is_explained(page, bus, cli):
    finish, is_down = threading.Event(), threading.Event()

    def chunks():
        yield from ("# Tea\n\n| leaf | cups |\n|---|--:|\n", "| green | 2 |\n\n")
        while not finish.is_set():
            yield ""
        yield "Done."

    with ModelServer(lambda _: failure(503, "Overloaded") if is_down.is_set() else Slow(chunks())) as server:
        site = Site(cli, "streaming", env={"MODEL_URL": server.url})
        visit(page, site, "chat", team="streaming")
        say(page, "# not a heading")
        expect(page.locator(".draft td")).to_have_text(["green", "2"])
        finish.set()
        expect(page.locator(".answer :is(h1, p:last-child)")).to_have_text(["Tea", "Done."])
        expect(page.locator(".request")).to_have_text("# not a heading")

        is_down.set()
        say(page, "Again")
        expect(page.locator(".held")).to_contain_text("the model 'm', which is down (HTTP 503: Overloaded)")
        expect(page.locator(".node .facts")).to_contain_text("model down")
        is_down.clear()
        expect(page.locator(".answer")).to_have_count(2)
