"""Reading answers, and finding out what happened."""

import os
import re
import shutil
import signal

import pytest
from axe_playwright_python.sync_playwright import Axe
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import say, visit
from tests.support.commands import wait_until
from tests.support.files import picture
from tests.support.nats_server import free_port

pytestmark = pytest.mark.system

TEAMS = ("bank", "paper", "guarded")
RICH = "say # Title\n\n**Bold**, `code` and [a link](https://example.com/a)."
RICH += "\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```\nx = 1\n```"


def test_a_models_text_can_run_nothing_and_fetch_nothing(page, site):
    """The `page` fixture fails the test on any request to another host."""
    hostile = [
        "<img src=http://fetch.invalid/a onerror=alert(1)> <script>alert(2)</script>",
        "![tracker](http://fetch.invalid/b) ![](data:image/png;base64,AAAA) [a][r]\n\n[r]: vbscript:x",
        "[b](javascript:alert(3)) [c](JaVa&#115;cript:alert(4)) [d](/api/tasks) [e](//fetch.invalid) [f](blob:x) <x:y>",
    ]
    visit(page, site, "chat", team="bank")
    say(page, "\n\n".join([RICH, *hostile]))
    answer = page.locator(".answer .markdown")
    expect(answer.locator("h1, strong, td, pre")).to_have_text(["Title", "Bold", "1", "2", "x = 1"])
    expect(answer).to_contain_text("<script>alert(2)</script>")
    links = answer.locator("a").evaluate_all("all => all.map(each => each.href)")
    assert links == ["https://example.com/a", "http://fetch.invalid/a", "http://fetch.invalid/b"]
    assert not answer.locator("img, script").count()


def test_a_long_answer_opens_at_its_start_and_a_growing_box_hides_nothing(page, site):
    visit(page, site, "chat", team="bank")
    say(page, "say " + "\n\n".join(f"Line {number}" for number in range(80)))
    expect(page.locator(".answer .markdown p").first).to_be_in_viewport()
    expect(page.locator(".answer .markdown p").last).not_to_be_in_viewport()
    hold = site.hold("grow")
    say(page, "charge grow")
    expect(page.locator(".working")).to_have_text("teller is running charge: Calling the bank")
    page.get_by_label("Message", exact=True).fill("a\n" * 9)
    hold.release()
    expect(page.locator(".answer", has_text="Charged.")).to_be_in_viewport(ratio=1)


def test_files_are_attached_shown_and_saved(page, site):
    visit(page, site, "chat", team="bank")
    photo = {"name": "dent.png", "mimeType": "image/png", "buffer": picture(side=32)}
    drawing = {"name": "a.svg", "mimeType": "image/svg+xml", "buffer": b"<svg onload='alert(1)'/>"}
    page.locator("input[type=file]").set_input_files([photo, drawing])
    say(page, "receipt")
    expect(page.locator(".answer")).to_be_visible()
    page.reload()
    page.wait_for_function("() => [...document.querySelectorAll('.picture img')].map(i => i.naturalWidth) == '32,64'")
    with page.expect_download() as saving:
        page.get_by_role("button", name="a.svg").click()
    assert saving.value.path().read_bytes() == drawing["buffer"]


def test_a_failed_tool_is_marked_and_found_by_a_filter(page, site):
    site.cli("submit", "bank", "charge declined", "--label", "customer=42", env=site.env)
    visit(page, site, "tasks")
    page.get_by_label("Warning").select_option("Something failed")
    expect(page.locator("td .pill")).to_have_text(["Done, with a warning"])
    page.get_by_role("link", name="charge declined").click()
    expect(page.locator(".warning")).to_contain_text("The card was declined.")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"Cost\$0\.00"))
    page.get_by_text("teller asked scripted").first.click()
    expect(page.locator("details[open] dt")).to_have_text(
        ["Reply", *(f"Request: {p}" for p in ("system", "tools", "user"))]
    )
    expect(page.locator("details[open] pre").first).to_contain_text('→ charge { "name": "declined" }')
    page.get_by_role("link", name="customer=42").click()
    expect(page.locator("td.main > a")).to_have_text(["charge declined"])


def test_a_cancelled_call_is_shown_with_its_arguments_and_the_task_is_retried(page, site):
    hold = site.hold("card-7")
    site.submit("bank", "charge card-7", "cut")
    visit(page, site, "task", id="cut")
    hold.wait()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_text("teller was cut off in charge, which may have taken effect").click()
    expect(page.locator("details[open]")).to_contain_text("card-7")
    expect(page.locator(".figures")).to_contain_text("Tool calls1")
    expect(page.locator(".warning")).to_contain_text("Outcome unknown.")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Task cut~1")
    expect(page.locator(".about .pill")).to_have_text("Done, with a warning")


def test_steps_and_a_takeover_show_while_the_turn_is_open(page, site):
    site.cli.start("up", "tests.orchestrator.web.teams:support", env=site.env)
    hold = site.hold("order-9")
    site.submit("support", "Where is order 9?", "open")
    hold.wait()
    visit(page, site, "task", id="open")
    steps = ["triage asked scripted", "triage transferred to orders", "orders asked scripted"]
    expect(page.locator(".step .what")).to_have_text(steps)
    os.kill(site.pid_of("orders"), signal.SIGKILL)
    expect(page.locator(".step .what")).to_have_text([*steps, "orders recovered from a crash"])
    expect(page.locator(".bar.lost")).to_be_visible()
    hold.release()


def test_namesakes_in_nested_teams_are_told_apart(page, site):
    visit(page, site, "chat", team="paper")
    say(page, "Today's edition")
    expect(page.locator(".answer")).to_be_visible()
    expect(page.locator(".edge.used")).to_have_text(["1"] * 4)
    expect(page.locator(".steps .what")).to_contain_text(
        ["sport / leader delegated to sport / writer", "arts / leader delegated to arts / writer", "slept at embargo"]
    )


def test_what_an_output_policy_withholds_is_not_in_a_model_call(site):
    site.submit("guarded", "note a secret", "withheld")
    site.result("withheld")
    assert site.ask("/api/task/call", id="withheld", turn=1, number=0).status == 403


def test_search_finds_words_anywhere_in_a_message_and_before_ids(page, site):
    site.submit("bank", f"say {'filler ' * 30} walnut and a table, order 88", "wordy")
    for number in range(26):
        site.submit("bank", "say nothing", f"a{number}88f")
    site.submit("bank", "say by its id", "batch/88")
    visit(page, site, "tasks")
    for query, count in ("table walnut", 1), ("88", 2):
        page.get_by_role("searchbox").fill(query)
        expect(page.locator("td.main")).to_have_count(count)
        expect(page.locator("td.main").first).to_contain_text("say filler")


def test_back_returns_to_the_same_page_and_row(page, site):
    for number in range(52):
        site.run("bank", f"say back {number:02}", f"back-{number}", "back")
    page.set_viewport_size({"width": 1280, "height": 500})
    visit(page, site, "tasks", session="back")
    page.get_by_role("button", name="Older").click()
    row = page.get_by_role("link", name="say back 03")
    row.click()
    expect(page.locator(".figures")).to_be_visible()
    page.go_back()
    expect(row).to_be_in_viewport()
    expect(row).to_be_focused()
    page.go_back()
    expect(page.locator("td.main").first).to_have_text("say back 51")


@pytest.mark.parametrize(
    ("width", "scheme"),
    [
        (1280, "light"),
        (1280, "dark"),
        (390, "light"),
        (390, "dark"),
    ],
)
def test_every_view_fits_its_screen_and_axe_finds_nothing_serious(page, site, width, scheme):
    session = f"{width}{scheme}" + "w" * 200
    for number, message in enumerate([RICH, "charge declined", "receipt", "pay rent"]):
        site.submit("bank", message, f"{number}{session}", session)
        if message != "pay rent":
            site.result(f"{number}{session}")
    site.submit("bank", "ask me", f"ask{session}")
    site.submit("paper", "w" * 300, f"paper{session}")
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
    for view, params, drawn in (
        ("", {}, ".today .figures"),
        ("overview", {"by": "agents"}, "polyline"),
        ("overview", {"days": 1}, ".chart"),
        ("chat", {"team": "bank", "session": session}, ".approval"),
        ("task", {"id": f"paper{session}"}, ".answer .markdown"),
        ("task", {"id": f"1{session}"}, ".warning"),
        ("team", {"name": "paper"}, "td.main"),
        *((view, {}, "td.main") for view in ("tasks", "sessions")),
        *((view, {}, ".approval") for view in ("approvals", "questions")),
    ):
        visit(page, site, view, **params)
        expect(page.locator(drawn).first).to_be_visible()
        found = Axe().run(page).response["violations"]
        assert [(v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")] == [], view
        spill = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.className)"
        assert page.locator("html, main, .views, .graph, .thread").evaluate_all(spill) == [], view
        if width < 600:
            low = "all => all.filter(each => each.offsetHeight && each.offsetHeight < 44).map(each => each.outerHTML)"
            assert page.locator("main :is(button, .button, select, input), nav a").evaluate_all(low) == [], view
        if width < 600 and view == "chat":
            assert page.locator(".thread").bounding_box()["y"] < 120


def test_a_customer_is_served_in_firefox_too(site, tmp_path):
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Firefox is installed: apt-get install firefox-esr")
    offline = {"network.proxy.type": 0, "toolkit.telemetry.enabled": False}
    offline |= {"datareporting.policy.dataSubmissionEnabled": False, "network.dns.disabled": True}
    # Playwright cannot drive the Firefox that Debian ships.
    options = {"headless": True, "prefs": offline, "gecko_log": str(tmp_path / "firefox.log"), "startup_timeout": 90}
    firefox = Marionette(bin=path, port=free_port(), workspace=str(tmp_path), **options)
    try:
        firefox.start_session()
        firefox.navigate(f"{site.url}/#/chat?team=bank")

        def shown(selector):
            return firefox.execute_script(f"return [...document.querySelectorAll('{selector}')].map(e => e.innerText)")

        field = wait_until(lambda: firefox.find_elements("css selector", ".composer textarea"))[0]
        field.send_keys(f"say **Two** plans{Keys.ENTER}")
        wait_until(lambda: shown(".answer .markdown strong") == ["Two"])
        field.send_keys(f"pay rent{Keys.ENTER}")
        wait_until(lambda: "1234567890123456789" in str(shown(".arguments")))
        approve = "//button[.='Approve' and not(@aria-disabled) and not(@disabled)]"
        wait_until(lambda: firefox.find_elements("xpath", approve))[0].click()
        wait_until(lambda: shown(".answer .text")[-1].strip() == "Paid 1234567890123456789.")
    finally:
        firefox.cleanup()


def test_a_label_is_found_as_people_type_it_or_gets_a_hint(page, site):
    site.cli("submit", "paper", "say labelled", "--label", "customer=Acme Ltd", env=site.env)
    visit(page, site, "tasks")
    page.get_by_label("Label").fill("Acme Ltd")
    expect(page.get_by_text("Write a label with its value")).to_be_visible()
    page.get_by_label("Label").fill("customer = Acme Ltd")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_an_empty_file_is_refused_as_it_is_chosen(page, site):
    visit(page, site, "chat", team="paper", session="hollow")
    page.locator("input[type=file]").set_input_files({"name": "scan.pdf", "mimeType": "application/pdf", "buffer": b""})
    expect(page.get_by_text("scan.pdf is empty")).to_be_visible()
    expect(page.locator(".composer .files")).to_have_count(0)
