"""The page says what is so, and shows what is needed."""

import re

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import say, visit
from tests.support.commands import wait_until
from tests.support.files import picture

pytestmark = pytest.mark.system

TEAMS = ("shop", "trip")


def test_a_call_that_was_cut_off_or_denied_is_no_failure_and_has_no_made_up_time(page, site):
    with page.expect_response(re.compile("team/events")):
        visit(page, site, "team", name="shop")
    hold = site.hold("cut")
    site.submit("shop", "ship cut", "cut")
    hold.wait()
    site.ask("/api/cancel", {"task_id": "cut"})
    expect(page.locator(".feed")).to_contain_text("clerk was cut off in ship, which may have taken effect")
    site.submit("shop", "refund", "denied")
    [approval] = wait_until(lambda: site.cli.json("approvals", env=site.env))
    site.cli("deny", approval["id"], env=site.env)
    expect(page.locator(".feed")).to_contain_text("clerk did not run refund, since it was not approved")
    expect(page.locator(".feed")).not_to_contain_text("failed")
    visit(page, site, "task", id="cut")
    expect(page.locator(".step", has_text="was cut off").locator(".cost")).to_be_empty()
    expect(page.get_by_role("button", name="Tool call: ship, cut off")).to_be_visible()


def test_a_task_that_is_opened_late_names_the_tool_or_the_step_that_is_running(page, site):
    for team, message, name in ("shop", "ship late", "clerk is running ship"), ("trip", "late", "is running book"):
        hold = site.hold("late")
        site.submit(team, message, f"late-{team}")
        hold.wait()
        visit(page, site, "task", id=f"late-{team}")
        expect(page.locator(".working")).to_contain_text(name)
        site.ask("/api/cancel", {"task_id": f"late-{team}"})
        (site.cli.folder / "late.reached").unlink()


def test_a_workflow_is_told_in_words_and_its_signal_is_sent_from_the_page(page, site):
    visit(page, site, "chat", team="trip", session="trip")
    say(page, "Rome")
    expect(page.locator(".approval")).to_contain_text("leader asks, in the step confirm")
    say(page, "yes")
    page.get_by_label("The signal's value").fill("twelve")
    page.keyboard.press("Enter")
    expect(page.locator(".approval .problem")).to_contain_text("must be JSON")
    page.get_by_label("The signal's value").fill("12")
    page.keyboard.press("Enter")
    expect(page.locator(".answer .text")).to_have_text("Paid 12.")
    expect(page.locator(".exchange")).to_have_count(1)
    expect(page.locator(".steps .what")).to_have_text(
        [
            "leader ran book",
            "leader delegated to guide, in the step describe",
            "guide answered its leader",
            "The workflow slept at cool off",
            "The workflow waited for the signal paid",
            "The signal paid came",
        ]
    )
    page.get_by_text("leader ran book").click()
    arguments = '{ "flight": "Rome", "seats": 2, "gateway": "<Gateway>" }'
    expect(page.locator("details[open] pre")).to_have_text([arguments, '"Booked."'])

    say(page, "full")
    page.get_by_text("leader ran book, which failed").click()
    expect(page.locator("details[open] pre").last).to_have_text("ValueError: No seats are left.")


def test_a_wait_that_ended_with_its_task_is_not_said_to_go_on(page, site):
    site.submit("trip", "Oslo", "stopped")
    visit(page, site, "task", id="stopped")
    page.get_by_label("Your answer").fill("yes")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Send signal")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("The workflow waited for the signal paid, and was stopped")).to_be_visible()
    expect(page.get_by_role("button", name="Send signal")).to_have_count(0)


def test_what_went_wrong_is_one_list_with_causes_labels_and_users(page, site):
    ours = ["--label", "customer=Acme Ltd", "--user", "ann"]
    site.cli("submit", "shop", "fail", *ours, "--id", "broke", env=site.env, status=1)
    site.cli("submit", "shop", "say fine", *ours, env=site.env)
    hold = site.hold("warned")
    site.cli("submit", "shop", "ship warned", *ours, "--detach", "--id", "warned", env=site.env)
    hold.wait()
    site.ask("/api/cancel", {"task_id": "warned"})
    visit(page, site)
    page.get_by_role("link", name="What went wrong").click()
    page.get_by_label("User").fill("ann")
    expect(page.locator("td.main > a")).to_have_text(["ship warned", "fail"])
    expect(page.locator(".cause")).to_contain_text(["may or may not have taken effect", "It is out of credit."])
    expect(page.locator("td .tag")).to_have_text(["customer=Acme Ltd"] * 2)
    expect(page.locator("td.user")).to_have_text(["ann"] * 2)

    page.get_by_role("link", name="fail", exact=True).click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Task broke~1")
    expect(page.locator(".request")).to_have_text("fail")
    expect(page.locator(".about")).to_contain_text(re.compile("for ann.*customer=Acme Ltd"))


def test_a_question_comes_with_what_the_model_said_and_the_message_box_answers_it(page, site):
    visit(page, site, "chat", team="shop", session="which")
    say(page, "ask")
    for view in "questions", "chat":
        visit(page, site, view, team="shop", session="which")
        expect(page.locator(".approval .markdown :is(li, p)")).to_have_text(["The kettle", "The toaster", "1 or 2?"])
    expect(page.get_by_label("Message", exact=True)).to_have_attribute("placeholder", "Answer the question")
    say(page, "2")
    expect(page.locator(".verdict")).to_have_text("Answered: 2")
    expect(page.locator(".answer .text")).to_have_text(["2"])
    expect(page.locator(".exchange")).to_have_count(1)


def test_a_fork_shows_the_earlier_files(page, site):
    visit(page, site, "chat", team="shop", session="original")
    for side in 16, 24:
        photo = {"name": f"{side}.png", "mimeType": "image/png", "buffer": picture(side=side)}
        page.locator("input[type=file]").set_input_files(photo)
        say(page, f"say {side}")
        expect(page.locator(".answer .text").last).to_have_text(str(side))
    fork = site.cli("session", "fork", "shop", "original", env=site.env).stdout.strip()
    visit(page, site, "chat", team="shop", session=fork)
    expect(page.locator(".about")).to_contain_text(fork)
    page.wait_for_function("() => [...document.querySelectorAll('.picture img')].map(i => i.naturalWidth) == '16,24'")


def test_a_wide_table_fits_and_a_bare_address_is_a_link(page, site):
    row = "| " + " | ".join(f"Warehouse-{number}" for number in range(7)) + " |\n"
    visit(page, site, "chat", team="shop")
    say(page, f"say See https://example.com/a_b, or setup.py.\n\n{row}{'|---' * 7}|\n{row}")
    expect(page.locator(".answer td").last).to_be_in_viewport(ratio=0.99)
    assert page.locator(".answer .scrolls").evaluate("box => box.scrollWidth <= box.clientWidth")
    expect(page.locator(".answer a")).to_have_text(["https://example.com/a_b"])
    page.get_by_role("button", name="Show graph").click()
    expect(page.locator(".node")).to_be_visible()


def test_what_is_typed_or_attached_is_kept(page, site):
    visit(page, site, "chat", team="shop", session="kept")
    say(page, "ask")
    page.get_by_label("Your answer").fill("The kett")
    page.locator("input[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    page.get_by_role("link", name="Teams").click()
    expect(page.locator(".tile").first).to_be_visible()
    page.go_back()
    expect(page.get_by_role("button", name="Remove a.txt")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Your answer")).to_have_value("The kett")
    expect(page.locator(".composer .problem")).to_contain_text("The reload let go of a.txt")
    page.get_by_role("button", name="Cancel").click()


def test_an_approval_keeps_its_reason_and_both_amounts_until_it_is_erased(page, site):
    site.submit("shop", "refund Mrs Ito", "amounts")
    visit(page, site, "approvals")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Arguments, as JSON").fill('{"amount": 12}')
    page.get_by_label("Reason").fill("Only the lid broke")
    page.reload()
    page.get_by_role("button", name="Approve").click()
    other = page.context.new_page()
    site.result("amounts")
    visit(other, site, "task", id="amounts")
    for tab in page, other:
        expect(tab.locator(".verdict")).to_have_text("Approved, as changed above: Only the lid broke")
        expect(tab.locator(".arguments")).to_have_text(['{ "amount": 30 }', '{ "amount": 12 }'])
    other.close()
    site.cli("session", "delete", "shop", "amounts", env=site.env)
    expect(page.locator(".approval")).to_have_text("This was erased with its session.")


def test_a_team_shows_its_quota_its_triggers_and_what_is_scheduled(page, site):
    site.cli("submit", "shop", "say later", "--detach", "--start-at", "2099-01-01T00:00:00+00:00", env=site.env)
    visit(page, site, "team", name="shop")
    expect(page.locator(".about")).to_contain_text("each user may spend $5.00 a day")
    expect(page.get_by_role("region", name="Triggers").locator("td")).to_contain_text(["greeting", "0 3 1 1 *"])
    page.get_by_role("link", name="Scheduled", exact=True).click()
    expect(page.locator("td.main")).to_contain_text(["Waiting for its start, at 209"])
