"""Guarantee 9 in the page: what runs is exactly what the person read."""

import re

import pytest
from playwright.sync_api import expect

from tests.orchestrator.web.browsing import centre, say, tab_to, visit
from tests.support.commands import wait_until

pytestmark = pytest.mark.system

TEAMS = ("bank",)


@pytest.fixture
def waiting(site):
    """Gives the ids of the tasks that wait for approval, and cancels them at the end."""

    def tasks():
        return [row["task_id"] for row in site.cli.json("approvals", env=site.env)]

    yield tasks
    for id in tasks():
        site.ask("/api/cancel", {"task_id": id})


def three_cards(page, site, waiting, name):
    for number in range(3):
        site.submit("bank", f"pay {number}", f"{name}{number}")
        wait_until(lambda count=number + 1: len(waiting()) == count)
    page.set_viewport_size({"width": 1280, "height": 1400})
    visit(page, site, "approvals")
    expect(page.locator(".approval:not(.decided)")).to_have_count(3)
    return page.locator(".approval")


def test_a_double_click_decides_one_call_whose_card_keeps_its_place(page, site, waiting):
    cards = three_cards(page, site, waiting, "double")
    places, button = (
        [card.bounding_box() for card in cards.all()],
        centre(page.get_by_role("button", name="Approve").first),
    )
    page.mouse.dblclick(*button, delay=150)
    site.result("double0")
    expect(page.locator(".badge")).to_have_text("2")
    page.mouse.click(*button)
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_have_text(["Approved."])
    assert [card.bounding_box() for card in cards.all()] == places and waiting() == ["double1", "double2"]


@pytest.mark.parametrize("view", ["approvals", "chat"])
def test_the_name_on_screen_is_recorded_whatever_another_tab_holds(page, site, waiting, view):
    site.submit("bank", "pay 5", f"named-{view}")
    visit(page, site, view, team="bank", session=f"named-{view}")
    page.get_by_label("Your name").fill("finance")
    visit(other := page.context.new_page(), site, "approvals")
    other.get_by_label("Your name").fill("sales")
    other.close()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".verdict")).to_have_text("Approved by finance.")
    site.result(f"named-{view}")


def test_a_tasks_page_leads_to_its_retry_and_clears_when_its_session_is_erased(page, site, waiting):
    site.submit("bank", "pay 77", "erased")
    wait_until(waiting)
    site.ask("/api/cancel", {"task_id": "erased"})
    visit(page, site, "task", id="erased")
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    site.ask("/api/retry", {"task_id": "erased"})
    expect(page.get_by_role("link", name="Open its retry")).to_have_attribute("href", re.compile("erased(~|%7E)1"))
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    expect(page.locator("main")).to_contain_text("pay 77")
    site.cli("session", "delete", "bank", "erased", env=site.env)
    expect(page.locator("main")).to_contain_text("This task cannot be shown")
    expect(page.locator("main")).not_to_contain_text("pay 77")


def test_a_card_that_ends_elsewhere_keeps_its_place_too(page, site, waiting):
    three_cards(page, site, waiting, "rest")
    page.mouse.move(*centre(page.get_by_role("button", name="Approve").first))
    site.ask("/api/cancel", {"task_id": "rest0"})
    site.cli("deny", site.cli.json("approvals", env=site.env)[0]["id"], "--by", "audit", "--reason", "No", env=site.env)
    expect(page.locator(".verdict")).to_have_text(
        ["No longer needed: its task has ended or moved on.", "Denied by audit: No"]
    )
    page.mouse.down(), page.mouse.up()
    assert waiting() == ["rest2"]


def test_a_call_that_moves_under_a_resting_pointer_is_not_decided(page, site, waiting):
    page.set_viewport_size({"width": 1280, "height": 520})
    visit(page, site, "chat", team="bank", session="twice")
    say(page, "pay twice")
    approve = page.get_by_role("button", name="Approve")
    approve.click()
    expect(page.locator(".approval")).to_have_count(2)
    page.wait_for_function("() => document.querySelector('.approval:not(.decided) .primary').matches(':hover')")
    page.mouse.down(), page.mouse.up()
    expect(page.get_by_text("This call moved under your pointer.")).to_be_visible()
    assert len(waiting()) == 1


def test_a_card_shows_exactly_what_will_run_and_what_led_to_it(page, site, waiting):
    site.submit("bank", 'pay one\n"account": 1 \u202egnp\u200b', "exact", "its chat")
    for view, params in ("approvals", {}), ("task", {"id": "exact"}), ("chat", {"team": "bank", "session": "its chat"}):
        visit(page, site, view, **params)
        expect(page.locator(".arguments")).to_be_visible()
        memo = '"memo": "one\n\\"account\\": 1 \\u202egnp\\u200b"'
        assert page.locator(".arguments").inner_text() == f'{{\n  "account": 1234567890123456789,\n  {memo}\n}}'
        expect(page.locator(".approval")).to_contain_text("I will pay that now.")
        expect(page.locator(".approval")).to_contain_text("Expires in 59 min")
    visit(page, site, "approvals")
    expect(page.locator(".quote").first).to_contain_text("pay one")
    page.get_by_label("Reason").press("Enter")
    page.get_by_role("link", name="Chat with bank").click()
    expect(page.locator(".request")).to_contain_text("pay one")
    assert waiting() == ["exact"]


def test_arguments_are_changed_by_keyboard_and_checked(page, site, waiting):
    site.submit("bank", "pay rent", "edited")
    visit(page, site, "approvals")
    page.get_by_label("Your name").fill("finance")
    tab_to(page, page.get_by_role("button", name="Edit"))
    page.keyboard.press("Enter")
    for text, complaint in (
        ("{", "must be a JSON object"),
        ('{"account": "x", "memo": ""}', "do not suit the tool"),
        ('{"account": 9007199254740993, "memo": "less"}', None),
    ):
        page.get_by_label("Arguments, as JSON").fill(text)
        tab_to(page, page.get_by_role("button", name="Approve"))
        page.keyboard.press("Enter")
        expect(page.locator(".approval .problem" if complaint else ".verdict")).to_contain_text(
            complaint or "by finance, as changed"
        )
    expect(page.locator(".arguments")).to_contain_text(["1234567890123456789", "9007199254740993"])
    assert site.result("edited")["content"].endswith("Paid 9007199254740993.")


@pytest.mark.parametrize("view", ["chat", "questions"])
def test_a_question_is_answered(page, site, view):
    site.submit("bank", "ask me", view)
    visit(page, site, view, team="bank", session=view)
    expect(page.locator(".approval:not(.decided) .markdown strong")).to_have_text("account")
    page.locator(".approval:not(.decided)").get_by_label("Your answer").fill("Savings")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict").last).to_have_text("Answered: Savings")
    assert site.result(view)["content"] == "Savings"


def test_a_message_that_is_sent_meanwhile_corrects_the_task(page, site):
    visit(page, site, "chat", team="bank", session="corrected")
    say(page, "pay rent")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    say(page, "say never mind")
    for _ in ("live", "after a reload"):
        expect(page.locator(".bubble.answer")).to_have_count(1)
        expect(page.locator(".exchange")).to_have_count(1)
        expect(page.locator(".bubble.request")).to_have_text(["pay rent", "say never mind"])
        expect(page.locator(".verdict")).to_contain_text("No longer needed")
        page.reload()
    [joined] = [e for e in site.cli.json("events", "bank", env=site.env) if e["type"] == "task_joined"]
    visit(page, site, "task", id=joined["message_id"])
    expect(page.locator("h1")).to_contain_text(joined["task_id"])


def test_an_approver_is_shown_the_correction_beside_the_first_message(page, site, waiting):
    site.submit("bank", "pay 11", "twice-told", "twice-told")
    wait_until(waiting)
    site.submit("bank", "pay 12", "correction", "twice-told")
    wait_until(lambda: [row["arguments"]["memo"] for row in site.cli.json("approvals", env=site.env)] == ["12"])
    visit(page, site, "approvals")
    expect(page.locator(".approval:not(.decided) .quote")).to_have_text(["pay 11", "pay 12", "I will pay that now."])
